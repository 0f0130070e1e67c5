package mysql

import (
	"context"
	"database/sql"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// SQLTx is a database/sql transaction, such as a *sql.Tx or a *sqlx.Tx. Commit
// and Rollback are never called. They are here so that a *sql.DB does not fit.
//
// With GORM, take it as below. Outside a transaction it is then nil, which gets
// [evtoutbox.ErrNoTransaction] in place of a panic.
//
//	sqlTx, _ := tx.Statement.ConnPool.(mysql.SQLTx)
type SQLTx interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
	Commit() error
	Rollback() error
}

// Producer enqueues and cancels messages. It holds no connection, and is safe for concurrent use.
type Producer struct {
	target  names
	enqueue evtoutbox.EnqueueConfig

	// db is the pool whose listener is told of each Enqueue, or nil.
	db *sql.DB
}

// NewProducer is for a process that only enqueues, and so needs no pool.
func NewProducer(cfg Config) (*Producer, error) {
	names, err := newNames(storekit.KindOutbox, cfg)
	if err != nil {
		return nil, err
	}
	if err := cfg.Enqueue.Validate(); err != nil {
		return nil, err
	}
	return &Producer{target: names, enqueue: cfg.Enqueue}, nil
}

var errNoTransaction = fmt.Errorf("%w: call this between Begin and Commit, and after a deadlock begin again", evtoutbox.ErrNoTransaction)

// join makes a session of the caller's transaction. After a deadlock the server has ended the
// transaction without database/sql knowing, and would commit each further statement by itself. The only
// test that works under every setting is a statement that an open transaction refuses.
func (n names) join(ctx context.Context, tx SQLTx) *session {
	s := &session{names: n, ctx: ctx, conn: tx}
	if std, isStd := tx.(*sql.Tx); tx == nil || isStd && std == nil {
		s.fail(errNoTransaction)
	}
	if s.exec("SET TRANSACTION READ WRITE"); !s.ignoreError(errInTransaction) {
		s.fail(errNoTransaction)
	}
	return s
}

// Enqueue implements [evtoutbox.Enqueuer].
func (p *Producer) Enqueue(ctx context.Context, tx SQLTx, msgs ...evtoutbox.Message) ([]evtoutbox.Receipt, error) {
	msgs, err := p.enqueue.Prepare(ctx, msgs)
	if err != nil {
		return nil, err
	}
	fresh, _, err := evtoutbox.Deduplicate(msgs, nil)
	if err != nil {
		return nil, err
	}
	s := p.target.join(ctx, tx)
	stored := s.insert(each(fresh, func(msg evtoutbox.Message) evtoutbox.Intake { return evtoutbox.Intake{Message: msg} }))
	_, receipts, conflict := evtoutbox.Deduplicate(msgs, stored)
	if conflict != nil { // A conflict must add none of the messages.
		wasStored := index(stored, messageID)
		s.removeBound(slices.DeleteFunc(each(fresh, messageID), func(id string) bool { return wasStored[id].ID != "" }))
	}
	if s.fail(conflict); s.err != nil {
		return nil, s.explain("enqueue", s.err)
	}
	expectCommit(p.db, p.target.rows, false)
	return receipts, nil
}

func messageID(msg evtoutbox.Message) string { return msg.ID }

// A producer's values are bound, so that they stay out of logs and statements can be cached. They
// go as base64, since a server converts what is bound if the session has two character sets.
const encoded = "FROM_BASE64(?)"

func encode(text string) any {
	if text == "" {
		return nil
	}
	return base64.StdEncoding.EncodeToString([]byte(text))
}

func marks(ids []string) (string, []any) {
	return "id IN (" + encoded + strings.Repeat(", "+encoded, len(ids)-1) + ")", each(ids, encode)
}

// bindPayload returns the expression for a payload, and its arguments.
func (s *session) bindPayload(payload []byte) (string, []any) {
	if len(payload) == 0 {
		return "x''", nil
	}
	// A large payload may fit in a packet only if it is not encoded.
	if size := base64.StdEncoding.EncodedLen(len(payload)); size > 2*statementBytes {
		packet, converts := 0, false
		if s.scan("SELECT @@max_allowed_packet, @@character_set_client <> @@character_set_connection LIMIT 1", &packet, &converts); !converts && packet < size+statementBytes {
			return "?", []any{payload}
		}
	}
	return encoded, []any{base64.StdEncoding.EncodeToString(payload)}
}

func (s *session) removeBound(ids []string) {
	for some := range slices.Chunk(ids, listSize) {
		where, args := marks(some)
		s.exec(s.deleteSQL(where), args...)
	}
}

const (
	messageColumns = "id, topic, ordering_key, payload, headers, priority, deliver_after"

	// statementBytes, even encoded, fits the smallest packets in use. A larger message goes alone.
	statementBytes = 256 << 10
)

// insert writes messages with distinct IDs, in order. For those whose IDs are stored, it
// returns the ID, topic and key that are there.
func (s *session) insert(msgs []evtoutbox.Intake) (stored []evtoutbox.Message) {
	for len(msgs) > 0 && s.err == nil {
		count, bytes := 1, msgs[0].Size()+len(msgs[0].SetAside)
		for ; count < min(len(msgs), listSize); count++ {
			if bytes += msgs[count].Size() + len(msgs[count].SetAside); bytes > statementBytes {
				break
			}
		}
		stored, msgs = append(stored, s.insertTogether(msgs[:count])...), msgs[count:]
	}
	if len(stored) > 0 {
		s.commitDurably()
	}
	return stored
}

// insertTogether ignores duplicates, since undoing a statement would leave gap locks that block
// other producers. After a duplicate it reads the rows, and recognises its own by their random revision.
func (s *session) insertTogether(msgs []evtoutbox.Intake) (stored []evtoutbox.Message) {
	revision, columns := randomToken(), messageColumns+", revision"
	if s.kind == storekit.KindInbox {
		columns += ", reason, last_error"
	}
	var args []any
	tuples := each(msgs, func(msg evtoutbox.Intake) string {
		payload, payloadArgs := s.bindPayload(msg.Payload)
		args = append(append(args, encode(msg.ID), encode(msg.Topic), encode(msg.Key)), payloadArgs...)
		var headers, deliverAfter any
		if text := storekit.EncodeHeaders(msg.Headers); text != nil {
			headers = encode(*text)
		}
		if !msg.DeliverAfter.IsZero() {
			deliverAfter = msg.DeliverAfter.UTC().Format(timeLayout)
		}
		tuple := "(" + strings.Repeat(encoded+", ", 3) + payload + ", " + encoded + ", ?, ?, ?"
		switch args = append(args, headers, msg.Priority, deliverAfter, revision); {
		case msg.SetAside != "":
			tuple, args = tuple+", ?, "+encoded, append(args, string(evtoutbox.ReasonInvalid), encode(msg.SetAside))
		case s.kind == storekit.KindInbox:
			tuple += ", NULL, NULL"
		}
		return tuple + ")"
	})
	if s.exec("INSERT IGNORE INTO "+s.rows+" ("+columns+") VALUES "+strings.Join(tuples, ", "), args...) == len(msgs) {
		return nil
	}

	type identity struct {
		evtoutbox.Message

		revision int64
	}
	// Only a locking read sees past the snapshot. The insert has locked these rows already.
	where, ids := marks(each(msgs, func(msg evtoutbox.Intake) string { return msg.ID }))
	found := collect(s, func(m *identity) []any { return []any{&m.ID, &m.Topic, text{&m.Key}, &m.revision} },
		"SELECT id, topic, ordering_key, revision FROM "+s.by("PRIMARY")+" WHERE "+where+limitSQL+" LOCK IN SHARE MODE", ids...)
	if len(found) < len(msgs) {
		s.fail(fmt.Errorf("%w: %s dropped a message that it does not have; remove the index, check or trigger that was added to it", evtoutbox.ErrSetup, s.rows))
	}
	for _, m := range found {
		if m.revision != revision {
			stored = append(stored, m.Message)
		}
	}
	return stored
}

// limitSQL is more than listSize, and overrides the session's sql_select_limit.
const limitSQL = " LIMIT 1000"
