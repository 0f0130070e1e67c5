package clients

import (
	"context"
	"database/sql"

	"github.com/jackc/pgx/v5"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/mongodb"
	"github.com/evtoutbox/outbox/stores/mysql"
	"github.com/evtoutbox/outbox/stores/postgres"
	"github.com/evtoutbox/outbox/stores/sqlite"
)

// Cancel cancels a message in a transaction, which commits unless lastWord fails.
func (s *Store) Cancel(ctx context.Context, id string, lastWord func() error) (outcome evtoutbox.CancelOutcome, err error) {
	note := func(report []evtoutbox.Cancellation, err error) error {
		if err != nil {
			return err
		}
		outcome = report[0].Outcome
		return lastWord()
	}
	switch outbox := s.Outbox.(type) {
	case *postgres.Store:
		err = pgx.BeginFunc(ctx, s.Postgres, func(tx pgx.Tx) error { return note(outbox.Cancel(ctx, tx, id)) })
	case *mongodb.Store:
		err = s.MongoDB.Client().UseSession(ctx, func(ctx context.Context) error {
			session := mongo.SessionFromContext(ctx)
			_, err := session.WithTransaction(ctx, func(ctx context.Context) (any, error) { return nil, note(outbox.Cancel(ctx, session, id)) })
			return err
		})
	case *mysql.Store:
		err = transact(ctx, s.MySQL, func(tx *sql.Tx) error { return note(outbox.Cancel(ctx, tx, id)) })
	case *sqlite.Store:
		err = transact(ctx, s.SQLite, func(tx *sql.Tx) error { return note(outbox.Cancel(ctx, tx, id)) })
	}
	return outcome, err
}

func transact(ctx context.Context, db *sql.DB, work func(*sql.Tx) error) error {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback()
	if err := work(tx); err != nil {
		return err
	}
	return tx.Commit()
}
