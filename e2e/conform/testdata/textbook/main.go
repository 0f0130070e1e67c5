// Command textbook is the relay of a hundred blog posts, on PostgreSQL: poll, lock
// a batch with SKIP LOCKED, send it, delete what was accepted, commit.
//
// An argument gives it one more flaw, for a rule that it would otherwise keep.
package main

import (
	"bytes"
	"cmp"
	"context"
	"log"
	"net/http"
	"os"
	"time"

	"github.com/jackc/pgx/v5"
)

type message struct {
	Seq            int64
	ID, Topic, Key string
	Payload        []byte
	Headers        map[string]string
	CreatedAt      time.Time
}

type relay struct {
	conn        *pgx.Conn
	table, flaw string
	cursor      int64
}

func main() {
	ctx := context.Background()
	poll, err := time.ParseDuration(os.Getenv("EVTOUTBOX_POLL"))
	if err != nil {
		log.Fatal(err)
	}
	r := relay{table: os.Getenv("EVTOUTBOX_TABLE"), flaw: os.Args[len(os.Args)-1]}
	if r.flaw == "own-table" {
		r.table = "outbox"
	}
	if r.conn, err = pgx.Connect(ctx, os.Getenv("EVTOUTBOX_STORE")); err != nil {
		log.Fatal(err)
	}
	for {
		sent, err := r.relayBatch(ctx)
		if err != nil && r.flaw == "shrugs" {
			return
		} else if err != nil {
			log.Fatal(err)
		}
		if sent == 0 {
			time.Sleep(poll)
		}
	}
}

func (r *relay) relayBatch(ctx context.Context) (sent int, err error) {
	const columns = "seq, id, topic, coalesce(ordering_key, ''), payload, headers, created_at"
	due, lock := "coalesce(deliver_after, now()) <= now()", " FOR UPDATE SKIP LOCKED"
	switch r.flaw {
	case "no-schedule":
		due = "true"
	case "no-lock":
		lock = ""
	case "no-fence":
		// A visibility timeout in place of a lock, with nothing to say whose it is.
		rows, _ := r.conn.Query(ctx, "UPDATE "+r.table+" SET retry_at = now() + interval '2 s' WHERE coalesce(retry_at, now()) <= now() RETURNING "+columns)
		msgs, err := pgx.CollectRows(rows, pgx.RowToStructByPos[message])
		for i := 0; err == nil && i < len(msgs); i++ {
			r.send(msgs[i])
			_, err = r.conn.Exec(ctx, "DELETE FROM "+r.table+" WHERE id = $1", msgs[i].ID)
		}
		return 0, err
	}

	err = pgx.BeginFunc(ctx, r.conn, func(tx pgx.Tx) error {
		rows, _ := tx.Query(ctx, "SELECT "+columns+" FROM "+r.table+" WHERE seq > $1 AND "+due+" ORDER BY seq LIMIT 100"+lock, r.cursor)
		msgs, err := pgx.CollectRows(rows, pgx.RowToStructByPos[message])
		var accepted []string
		for _, m := range msgs {
			if r.send(m) {
				accepted = append(accepted, m.ID)
			}
			if r.flaw == "cursor" {
				r.cursor = m.Seq
			}
		}
		sent = len(accepted)
		_, deleteErr := tx.Exec(ctx, "DELETE FROM "+r.table+" WHERE id = ANY ($1)", accepted)
		return cmp.Or(err, deleteErr)
	})
	return sent, err
}

func (r *relay) send(m message) (accepted bool) {
	if r.flaw == "text" {
		m.Payload = bytes.ToValidUTF8(m.Payload, []byte("?"))
	}
	request, err := http.NewRequest(http.MethodPost, os.Getenv("EVTOUTBOX_TRANSPORT"), bytes.NewReader(m.Payload))
	if err != nil {
		log.Fatal(err)
	}
	for name, value := range m.Headers {
		request.Header.Set(name, value)
	}
	request.Header.Set("Outbox-Id", m.ID)
	request.Header.Set("Webhook-Id", m.ID)
	request.Header.Set("Outbox-Topic", m.Topic)
	request.Header.Set("Outbox-Created-At", m.CreatedAt.UTC().Format(time.RFC3339Nano))
	if m.Key != "" || r.flaw == "empty-key" {
		request.Header.Set("Outbox-Key", m.Key)
	}
	reply, err := http.DefaultClient.Do(request)
	if err != nil {
		return false
	}
	defer reply.Body.Close()
	return reply.StatusCode/100 == 2
}
