// Producer is the Go library behind the protocol of conform --producer. An argument
// gives it one flaw.
package main

import (
	"bufio"
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/jackc/pgx/v5"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/evtoutbox/outbox/e2e/internal/clients"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/vectors"
	"github.com/evtoutbox/outbox/stores/mongodb"
	"github.com/evtoutbox/outbox/stores/mysql"
	"github.com/evtoutbox/outbox/stores/postgres"
	"github.com/evtoutbox/outbox/stores/sqlite"
)

var (
	ctx  = context.Background()
	flaw = strings.Join(os.Args[1:], "")
)

type object = map[string]any

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	table, inbox := os.Getenv("EVTOUTBOX_TABLE"), os.Getenv("EVTOUTBOX_INBOX")
	var limit evtoutbox.EnqueueConfig
	switch flaw {
	case "ignores-table":
		table = "outbox"
	case "ignores-inbox":
		inbox = "inbox"
	case "counts-characters", "no-default-size":
		limit.MaxMessageBytes = 8 << 20
	}
	switch db := must(clients.Open(os.Getenv("EVTOUTBOX_STORE"))); {
	case db.Postgres != nil:
		library[pgx.Tx]{
			outbox: must(postgres.NewProducer(postgres.Config{Table: table, Enqueue: limit})),
			inbox:  must(postgres.NewInbox(db.Postgres, postgres.InboxConfig{Table: inbox})),
			begin: func() (pgx.Tx, func() error, func() error) {
				tx := must(db.Postgres.Begin(ctx))
				return tx, func() error { return tx.Commit(ctx) }, func() error { return tx.Rollback(ctx) }
			},
		}.serve()
	case db.MongoDB != nil:
		session := must(db.MongoDB.Client().StartSession())
		library[*mongo.Session]{
			outbox: must(mongodb.NewProducer(db.MongoDB.Name(), mongodb.Config{Collection: table, Enqueue: limit})),
			inbox:  must(mongodb.NewInbox(db.MongoDB, mongodb.InboxConfig{Collection: inbox})),
			begin: func() (*mongo.Session, func() error, func() error) {
				check(session.StartTransaction())
				return session, func() error { return session.CommitTransaction(ctx) }, func() error { return session.AbortTransaction(ctx) }
			},
		}.serve()
	case db.MySQL != nil:
		library[mysql.SQLTx]{
			outbox: must(mysql.NewProducer(mysql.Config{Table: table, Enqueue: limit})),
			inbox:  must(mysql.NewInbox(db.MySQL, mysql.InboxConfig{Table: inbox})),
			begin:  beginSQL[mysql.SQLTx](db.MySQL),
		}.serve()
	default:
		library[sqlite.SQLTx]{
			outbox: must(sqlite.NewProducer(sqlite.Config{Table: table, Enqueue: limit})),
			inbox:  must(sqlite.NewInbox(db.SQLite, sqlite.InboxConfig{Table: inbox})),
			begin:  beginSQL[sqlite.SQLTx](db.SQLite),
		}.serve()
	}
}

func beginSQL[Tx any](db *sql.DB) func() (Tx, func() error, func() error) {
	return func() (Tx, func() error, func() error) {
		tx := must(db.BeginTx(ctx, nil))
		return any(tx).(Tx), tx.Commit, tx.Rollback
	}
}

type library[Tx any] struct {
	outbox interface {
		evtoutbox.Enqueuer[Tx]
		evtoutbox.Canceller[Tx]
	}
	inbox interface {
		MarkSeen(ctx context.Context, tx Tx, id string) (bool, error)
	}
	begin func() (tx Tx, commit, rollback func() error)
}

type call struct {
	Enqueue  []vectors.Message
	Cancel   []string
	MarkSeen string `json:"mark_seen"`
}

func (l library[Tx]) serve() {
	lines := bufio.NewScanner(os.Stdin)
	for lines.Buffer(nil, 9<<20); lines.Scan(); {
		var request struct {
			Transaction string
			Calls       []call
		}
		check(json.Unmarshal(lines.Bytes(), &request))
		tx, commit, end := l.begin()
		switch request.Transaction {
		case "commit":
			end = commit
		case "none":
			check(end())
			end = func() error { return nil }
		}
		var results []object
		for _, c := range request.Calls {
			outside := flaw == "enqueues-outside" && c.Enqueue != nil || flaw == "cancels-outside" && c.Cancel != nil ||
				flaw == "marks-outside" && c.MarkSeen != "" || flaw == "autocommits" && request.Transaction == "none"
			if outside {
				own, commit, _ := l.begin()
				results = append(results, l.run(own, c))
				check(commit())
			} else {
				results = append(results, l.run(tx, c))
			}
		}
		check(end())
		check(json.NewEncoder(os.Stdout).Encode(object{"results": results}))
	}
}

func (l library[Tx]) run(tx Tx, c call) object {
	switch {
	case c.Enqueue == nil && flaw == "enqueues-only":
		return object{"error": "unsupported"}
	case c.Cancel != nil:
		var outcomes []evtoutbox.CancelOutcome
		for _, report := range must(l.outbox.Cancel(ctx, tx, c.Cancel...)) {
			if flaw == "never-too-late" && report.Outcome == evtoutbox.CancelTooLate {
				report.Outcome = evtoutbox.CancelNotFound
			}
			outcomes = append(outcomes, report.Outcome)
		}
		return object{"outcomes": outcomes}
	case c.MarkSeen != "":
		return object{"first": !must(l.inbox.MarkSeen(ctx, tx, c.MarkSeen))}
	}
	var msgs []evtoutbox.Message
	for _, m := range c.Enqueue {
		msgs = append(msgs, damage(m.Decode()))
	}
	receipts, err := l.enqueue(tx, msgs)
	if invalid, ok := errors.AsType[*evtoutbox.InvalidMessageError](err); ok {
		if flaw == "names-no-field" {
			invalid.Field = "message"
		}
		return object{"error": "invalid", "field": invalid.Field}
	}
	switch {
	case errors.Is(err, evtoutbox.ErrIDConflict):
		return object{"error": "conflict"}
	case errors.Is(err, evtoutbox.ErrNoTransaction):
		return object{"error": "no_transaction"}
	}
	check(err)
	reply := []object{}
	for _, r := range receipts {
		reply = append(reply, object{"id": r.ID, "duplicate": r.Duplicate && flaw != "hides-duplicates"})
	}
	return object{"receipts": reply}
}

// enqueue has the flaws of a call as a whole.
func (l library[Tx]) enqueue(tx Tx, msgs []evtoutbox.Message) (receipts []evtoutbox.Receipt, err error) {
	switch flaw {
	case "counts-characters":
		for _, m := range msgs {
			if m.Size()-len(m.Payload)+utf8.RuneCount(m.Payload) > 960<<10 {
				return nil, &evtoutbox.InvalidMessageError{Field: "Payload"}
			}
		}
	case "one-by-one":
		for _, m := range msgs {
			receipt, err := l.outbox.Enqueue(ctx, tx, m)
			if err != nil {
				return nil, err
			}
			receipts = append(receipts, receipt...)
		}
		return receipts, nil
	case "sorts-by-id": // As one might, to avoid deadlocks.
		places := make([]int, len(msgs))
		for i := range places {
			places[i] = i
		}
		slices.SortStableFunc(places, func(a, b int) int { return cmp.Compare(msgs[a].ID, msgs[b].ID) })
		sorted := make([]evtoutbox.Message, len(msgs))
		for i, place := range places {
			sorted[i] = msgs[place]
		}
		got, err := l.outbox.Enqueue(ctx, tx, sorted...)
		receipts = make([]evtoutbox.Receipt, len(got))
		for i := range got {
			receipts[places[i]] = got[i]
		}
		return receipts, err
	case "sorts-receipts":
		defer func() { slices.SortFunc(receipts, func(a, b evtoutbox.Receipt) int { return cmp.Compare(a.ID, b.ID) }) }()
	}
	return l.outbox.Enqueue(ctx, tx, msgs...)
}

// damage has the flaws that show in one message.
func damage(m evtoutbox.Message) evtoutbox.Message {
	scheduled := !m.DeliverAfter.IsZero()
	switch {
	case flaw == "binary-as-text":
		m.Payload = []byte(string([]rune(string(m.Payload))))
	case flaw == "rewrites-json":
		if value := new(any); json.Unmarshal(m.Payload, value) == nil {
			m.Payload = must(json.Marshal(value))
		}
	case flaw == "reads-escapes":
		m.Payload = []byte(strings.ReplaceAll(string(m.Payload), `\\`, `\`))
	case flaw == "seconds" && scheduled:
		m.DeliverAfter = time.UnixMilli(m.DeliverAfter.Unix())
	case flaw == "local-time" && scheduled:
		m.DeliverAfter = must(time.Parse(time.DateTime, m.DeliverAfter.Local().Format(time.DateTime+".000")))
	case flaw == "drops-priority":
		m.Priority = 0
	case flaw == "trims":
		m.Topic = strings.TrimSpace(m.Topic)
	case flaw == "crashes" && m.Priority < 0:
		log.Fatal("a negative priority")
	case flaw == "logs" && m.Priority < 0:
		fmt.Println("DEBUG enqueue")
	}
	return m
}
