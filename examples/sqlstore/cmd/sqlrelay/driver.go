package main

import (
	"context"
	"database/sql"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"

	"example.com/sqlstore"
	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

func driver() driverkit.Driver {
	return driverkit.Driver{Name: "SQL store", Schemes: []string{"sqlstore"}, Form: "sqlstore://HOST/DATABASE", OpenStore: open}
}

func open(req driverkit.StoreRequest) (_ *driverkit.Store, err error) {
	login, err := pgx.ParseConfig("postgres" + strings.TrimPrefix(req.URL.Raw, req.URL.Scheme))
	if err != nil { // Its text could quote the password.
		return nil, evtoutbox.BadSetting("URL", "has a part that PostgreSQL's client does not accept")
	}
	db := stdlib.OpenDB(*login)
	defer func() {
		if err != nil {
			db.Close()
		}
	}()
	db.SetMaxOpenConns(8)
	db.SetMaxIdleConns(8)
	opened := &driverkit.Store{
		Close: func() { db.Close() },
		Drop:  func(ctx context.Context, prefix string) error { return dropTables(ctx, db, prefix) },
	}
	if req.Inbox {
		opened.Store, err = sqlstore.NewInbox(db, req.Table, storekit.Config{})
		return opened, err
	}
	outbox, err := sqlstore.New(db, req.Table, storekit.Config{Retention: req.Retention, Enqueue: req.Enqueue})
	opened.Store = outbox
	opened.Transact = driverkit.Transactions(func(ctx context.Context, work func(*sql.Tx) error) error {
		return sqlstore.Transact(ctx, db, work)
	}, outbox)
	return opened, err
}

func dropTables(ctx context.Context, db *sql.DB, prefix string) error {
	var tables sql.NullString
	err := db.QueryRowContext(ctx, `
		SELECT string_agg(quote_ident(tablename), ', ') FROM pg_tables
		WHERE schemaname = current_schema AND starts_with(tablename, $1)`, prefix).Scan(&tables)
	if tables.Valid {
		_, err = db.ExecContext(ctx, "DROP TABLE "+tables.String)
	}
	return err
}
