//go:build unix

package chaos

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/stdlib"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"

	"github.com/evtoutbox/outbox/e2e/internal/clients"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/mongodb"
	"github.com/evtoutbox/outbox/stores/mysql"
	"github.com/evtoutbox/outbox/stores/postgres"
	"github.com/evtoutbox/outbox/stores/sqlite"
)

// A posting is a row of the business table. Its messages follow from it, so the
// table says what must arrive, and in which order, whatever a producer was told.
type posting struct {
	ID      string `bson:"_id"`
	Account int    `bson:"account"`
	// Version counts the account's postings, under its lock.
	Version  int `bson:"version"`
	Messages int `bson:"messages"`
}

// canaryAccount's messages have no key and go first, so nothing holds them up.
const canaryAccount = -1

func newPosting(account, messages int) posting {
	return posting{ID: rand.Text()[:16], Account: account, Messages: messages}
}

// The first few accounts have four keys each, with long queues. On the others a posting moves on
// to four more keys after every twenty messages, so that a relay can send many at once.
const fewKeysBelow = 30

// messages spreads over four topics of its route, two priorities, several keys and no key.
func (p posting) messages() []evtoutbox.Message {
	msgs := make([]evtoutbox.Message, p.Messages)
	for i := range msgs {
		id := fmt.Sprint(p.ID, "-", i)
		topic := routeOf(p.Account) + []string{".debited", ".credited", ".held", ".freed"}[i%4]
		msgs[i] = evtoutbox.Message{ID: id, Topic: topic, Payload: payloadOf(id)}
		if routeOf(p.Account) != bankRoute {
			msgs[i].Headers = map[string]string{accountHeader: strconv.Itoa(p.Account)}
		}
		switch {
		case p.Account == canaryAccount:
			msgs[i].Priority = 10
		case i%5 == 4:
		case p.Account < fewKeysBelow:
			msgs[i].Key = fmt.Sprint("account-", p.Account, "-", i%5)
		default:
			msgs[i].Key = fmt.Sprint("account-", p.Account, "-", i%5+i/20*5)
		}
		if i == 6 && p.Account%8 == 0 {
			msgs[i].Priority = 1
		}
	}
	return msgs
}

func payloadOf(id string) []byte { return []byte(strings.Repeat(id, 10)) }

// books are the business tables beside an outbox.
type books interface {
	create(ctx context.Context) error

	// post locks the account, writes the posting and enqueues its messages. It
	// commits unless lastWord fails.
	post(ctx context.Context, p posting, lastWord func() error) error

	// postings returns all that are committed, by version.
	postings(ctx context.Context) ([]posting, error)

	// unpublished returns the ID of a message that was written before the time and is
	// not published, or "". It goes by the stored format, and not by the store's code.
	unpublished(ctx context.Context, before time.Time) (string, error)

	// backlog counts the messages that are not published.
	backlog(ctx context.Context) (int, error)

	// outboxBytes is the space that the outbox's tables and indexes take.
	outboxBytes(ctx context.Context) (float64, error)
}

func openBooks(url string) (books, error) {
	store, err := clients.Open(url)
	if err != nil {
		return nil, err
	}
	return booksOf(store), nil
}

func booksOf(store *clients.Store) books {
	switch outbox := store.Outbox.(type) {
	case *postgres.Store:
		return sqlBooks{
			db:      stdlib.OpenDBFromPool(store.Postgres),
			timeSQL: "to_timestamp($1::bigint / 1000.0)",
			sizeSQL: "SELECT pg_total_relation_size('outbox') + pg_total_relation_size('outbox_claims')",
			enqueue: func(ctx context.Context, tx *sql.Tx, msgs ...evtoutbox.Message) ([]evtoutbox.Receipt, error) {
				return outbox.EnqueueSQL(ctx, tx, msgs...)
			},
		}
	case *mysql.Store:
		return mysqlBooks{outbox: outbox, sqlBooks: sqlBooks{
			db:      store.MySQL,
			sizeSQL: "SELECT sum(file_size) FROM information_schema.innodb_tablespaces WHERE name LIKE concat(database(), '/outbox%')",
		}}
	case *sqlite.Store:
		return sqlBooks{
			db:      store.SQLite,
			timeSQL: "$1",
			sizeSQL: "SELECT sum(pgsize) FROM dbstat WHERE name IN (SELECT name FROM sqlite_master WHERE tbl_name LIKE 'outbox%')",
			enqueue: func(ctx context.Context, tx *sql.Tx, msgs ...evtoutbox.Message) ([]evtoutbox.Receipt, error) {
				return outbox.Enqueue(ctx, tx, msgs...)
			},
		}
	}
	return mongoBooks{db: store.MongoDB, outbox: store.Outbox.(*mongodb.Store)}
}

type sqlBooks struct {
	db      *sql.DB
	timeSQL string // It makes a time of Unix milliseconds.
	sizeSQL string
	enqueue func(context.Context, *sql.Tx, ...evtoutbox.Message) ([]evtoutbox.Receipt, error)
}

func (b sqlBooks) create(ctx context.Context) error {
	_, accountsErr := b.db.ExecContext(ctx, "CREATE TABLE accounts (id integer PRIMARY KEY, version integer)")
	_, postingsErr := b.db.ExecContext(ctx, "CREATE TABLE postings (id text, account integer, version integer, messages integer)")
	return errors.Join(accountsErr, postingsErr)
}

func (b sqlBooks) post(ctx context.Context, p posting, lastWord func() error) error {
	tx, err := b.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback()
	if p.Account != canaryAccount {
		const lockSQL = "INSERT INTO accounts VALUES ($1, 1) ON CONFLICT (id) DO UPDATE SET version = accounts.version + 1 RETURNING version"
		if err := tx.QueryRowContext(ctx, lockSQL, p.Account).Scan(&p.Version); err != nil {
			return err
		}
	}
	if _, err := tx.ExecContext(ctx, "INSERT INTO postings VALUES ($1, $2, $3, $4)", p.ID, p.Account, p.Version, p.Messages); err != nil {
		return err
	}
	if _, err := b.enqueue(ctx, tx, p.messages()...); err != nil {
		return err
	}
	if err := lastWord(); err != nil {
		return err
	}
	return tx.Commit()
}

func (b sqlBooks) postings(ctx context.Context) (all []posting, err error) {
	rows, err := b.db.QueryContext(ctx, "SELECT id, account, version, messages FROM postings ORDER BY version")
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		var p posting
		if err := rows.Scan(&p.ID, &p.Account, &p.Version, &p.Messages); err != nil {
			return nil, err
		}
		all = append(all, p)
	}
	return all, rows.Err()
}

func (b sqlBooks) unpublished(ctx context.Context, before time.Time) (id string, err error) {
	err = b.db.QueryRowContext(ctx, "SELECT coalesce(min(id), '') FROM outbox WHERE state <> 'published' AND created_at <= "+b.timeSQL, before.UnixMilli()).Scan(&id)
	return id, err
}

func (b sqlBooks) backlog(ctx context.Context) (count int, err error) {
	err = b.db.QueryRowContext(ctx, "SELECT count(*) FROM outbox WHERE published_at IS NULL").Scan(&count)
	return count, err
}

func (b sqlBooks) outboxBytes(ctx context.Context) (bytes float64, err error) {
	err = b.db.QueryRowContext(ctx, b.sizeSQL).Scan(&bytes)
	return bytes, err
}

type mongoBooks struct {
	db     *mongo.Database
	outbox *mongodb.Store
}

func (b mongoBooks) create(ctx context.Context) error {
	return errors.Join(b.db.CreateCollection(ctx, "accounts"), b.db.CreateCollection(ctx, "postings"))
}

func (b mongoBooks) post(ctx context.Context, p posting, lastWord func() error) error {
	session, err := b.db.Client().StartSession()
	if err != nil {
		return err
	}
	defer session.EndSession(ctx) // It aborts what was not committed.
	if err := session.StartTransaction(options.Transaction().SetWriteConcern(writeconcern.Majority())); err != nil {
		return err
	}
	ctx = mongo.NewSessionContext(ctx, session)
	if p.Account != canaryAccount {
		var account struct{ Version int }
		if err := b.db.Collection("accounts").FindOneAndUpdate(ctx, bson.M{"_id": p.Account}, bson.M{"$inc": bson.M{"version": 1}},
			options.FindOneAndUpdate().SetUpsert(true).SetReturnDocument(options.After)).Decode(&account); err != nil {
			return err
		}
		p.Version = account.Version
	}
	if _, err := b.db.Collection("postings").InsertOne(ctx, p); err != nil {
		return err
	}
	if _, err := b.outbox.Enqueue(ctx, session, p.messages()...); err != nil {
		return err
	}
	if err := lastWord(); err != nil {
		return err
	}
	return session.CommitTransaction(ctx)
}

func (b mongoBooks) postings(ctx context.Context) (all []posting, err error) {
	cursor, err := b.db.Collection("postings").Find(ctx, bson.M{}, options.Find().SetSort(bson.M{"version": 1}))
	if err != nil {
		return nil, err
	}
	err = cursor.All(ctx, &all)
	return all, err
}

func (b mongoBooks) unpublished(ctx context.Context, before time.Time) (string, error) {
	filter := bson.M{"outcome": bson.M{"$ne": "published"}, "seq": bson.M{"$lt": bson.Timestamp{T: uint32(before.Unix() + 1)}}}
	found, err := b.db.Collection("outbox").FindOne(ctx, filter, options.FindOne().SetHint("listed")).Raw()
	if errors.Is(err, mongo.ErrNoDocuments) {
		return "", nil
	}
	id, _ := found.Lookup("_id").StringValueOK()
	return id, err
}

func (b mongoBooks) backlog(ctx context.Context) (int, error) {
	count, err := b.db.Collection("outbox").CountDocuments(ctx, bson.M{"outcome": bson.M{"$ne": "published"}})
	return int(count), err
}

func (b mongoBooks) outboxBytes(ctx context.Context) (bytes float64, err error) {
	for _, name := range []string{"outbox", "outbox.claims"} {
		var stats struct {
			TotalSize float64 `bson:"totalSize"`
		}
		if err := b.db.RunCommand(ctx, bson.M{"collStats": name}).Decode(&stats); err != nil {
			return 0, err
		}
		bytes += stats.TotalSize
	}
	return bytes, nil
}
