package bench

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
	"github.com/evtoutbox/outbox/stores/postgres"
)

const poolSize = 16

type postgresServer struct {
	url, release string
	admin        *pgxpool.Pool
	// postmaster is the server's process, or zero if it is not on this machine.
	postmaster int
}

func openPostgres(b *testing.B) postgresServer {
	b.Helper()
	db := postgresServer{url: postgresURL}
	if db.url == "" {
		db.url = pgtest.Database(b)
	}
	var err error
	db.admin, err = pgxpool.New(context.Background(), db.url)
	require.NoError(b, err, "is BENCH_POSTGRES_URL right?")
	b.Cleanup(db.admin.Close)
	conn, err := db.admin.Acquire(interrupted)
	require.NoError(b, err, "is BENCH_POSTGRES_URL right?")
	defer conn.Release()
	session := conn.Conn().PgConn()
	db.release, _, _ = strings.Cut(session.ParameterStatus("server_version"), " ")
	if address, isTCP := session.Conn().RemoteAddr().(*net.TCPAddr); !isTCP || address.IP.IsLoopback() {
		if backend, err := procfs.NewProc(int(session.PID())); err == nil {
			if stat, err := backend.Stat(); err == nil && stat.Comm == "postgres" {
				db.postmaster = stat.PPID
			}
		}
	}
	return db
}

func (db postgresServer) version() string { return "PostgreSQL " + db.release }

func (db postgresServer) cpu(testing.TB) (time.Duration, bool) {
	if db.postmaster == 0 {
		return 0, false
	}
	return familyCPU(db.postmaster)
}

// schema is a scratch schema, and a pool whose search path is only that.
type schema struct {
	*pgxpool.Pool

	name         string
	placesOrders bool
}

func (db postgresServer) newSchema(t testing.TB, s site) schema {
	t.Helper()
	name := scratchName()
	_, err := db.admin.Exec(context.Background(), "CREATE SCHEMA "+name)
	require.NoError(t, err)
	t.Cleanup(func() {
		_, err := db.admin.Exec(context.Background(), "DROP SCHEMA "+name+" CASCADE")
		assert.NoError(t, err)
	})
	cfg, err := pgxpool.ParseConfig(db.url)
	require.NoError(t, err)
	cfg.MaxConns = int32(cmp.Or(s.connections, poolSize))
	cfg.ConnConfig.DialFunc = newDialer(t, s.roundTrip, s.trips).DialContext
	cfg.ConnConfig.RuntimeParams["search_path"] = name
	maps.Copy(cfg.ConnConfig.RuntimeParams, s.settings)
	pool, err := pgxpool.NewWithConfig(context.Background(), cfg)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	sc := schema{pool, name, s.placesOrders}
	if s.placesOrders {
		sc.exec(t, `CREATE TABLE customers (id bigint PRIMARY KEY, spent bigint NOT NULL);
			CREATE TABLE orders (id bigserial PRIMARY KEY, customer bigint NOT NULL, total bigint NOT NULL)`)
		sc.exec(t, "INSERT INTO customers SELECT n, 0 FROM generate_series(0, $1::integer - 1) AS n", customers)
	}
	for range cfg.MaxConns { // So that nobody is timed while it logs in.
		conn, err := pool.Acquire(t.Context())
		require.NoError(t, err)
		defer conn.Release()
	}
	return sc
}

func (sc schema) exec(t testing.TB, sql string, args ...any) {
	t.Helper()
	_, err := sc.Exec(t.Context(), sql, args...)
	require.NoError(t, err)
}

func (sc schema) counter(table string) func(testing.TB) int {
	return func(t testing.TB) (rows int) {
		require.NoError(t, sc.QueryRow(t.Context(), "SELECT count(*) FROM "+table).Scan(&rows))
		return rows
	}
}

func (sc schema) commit(ctx context.Context, committing func(), write func(pgx.Tx) error) error {
	return pgx.BeginFunc(ctx, sc, func(tx pgx.Tx) error {
		defer committing()
		if err := sc.placeOrder(ctx, tx); err != nil {
			return err
		}
		return write(tx)
	})
}

func (sc schema) placeOrder(ctx context.Context, tx pgx.Tx) error {
	if !sc.placesOrders {
		return nil
	}
	customer := nextCustomer()
	if _, err := tx.Exec(ctx, "UPDATE customers SET spent = spent + 5 WHERE id = $1", customer); err != nil {
		return err
	}
	_, err := tx.Exec(ctx, "INSERT INTO orders (customer, total) VALUES ($1, 5)", customer)
	return err
}

// fillOutbox inserts a backlog. In the further values, n is the row's number.
func (sc schema) fillOutbox(t testing.TB, size backlog, columns, values string) {
	t.Helper()
	// The triggers only check a row and announce it, which would slow the filling.
	sc.exec(t, "ALTER TABLE outbox DISABLE TRIGGER USER")
	sc.exec(t, `INSERT INTO outbox (topic, ordering_key, payload`+columns+`)
		SELECT $1, $2::text || n % $3::integer, $4`+values+` FROM generate_series(0, $5::integer - 1) AS n`,
		size.topic, size.keyPrefix, size.keys, payload(size.payloadBytes), size.messages)
	sc.exec(t, "ALTER TABLE outbox ENABLE TRIGGER USER")
}

func (sc schema) insertSettled(t testing.TB, size backlog, state settled) {
	t.Helper()
	columns, values := "reason, last_error, failed", "'abandoned', 'permanent', 'refused', 1"
	if !state.abandoned {
		columns, values = "published_at, expires_at", fmt.Sprintf("'published', now(), now() + interval '%d seconds'", int(state.expiresIn.Seconds()))
	}
	sc.fillOutbox(t, size, ", id, started, finished, state, "+columns, ", '"+oldIDPrefix()+"' || lpad(n::text, 12, '0'), 1, 1, "+values)
	if size.messages > evtoutbox.MaxPerRequest { // Or autovacuum would do it during a turn.
		sc.exec(t, "VACUUM ANALYZE outbox")
	}
}

func (db postgresServer) outbox(t testing.TB, s site, retention time.Duration) *outbox {
	t.Helper()
	sc := db.newSchema(t, s)
	cfg := postgres.Config{Schema: sc.name, Retention: retention}
	store, err := postgres.New(sc.Pool, cfg)
	require.NoError(t, err)
	require.NoError(t, store.Migrate(t.Context()))
	return &outbox{
		store:  store,
		reopen: func() (evtoutbox.Store, error) { return postgres.New(sc.Pool, cfg) },
		flags:  []string{"--store", db.url, "--schema", sc.name},
		count:  sc.counter("outbox"),
		insert: func(t testing.TB, size backlog) {
			sc.fillOutbox(t, size, "", "")
			sc.exec(t, "ANALYZE outbox")
		},
		insertSettled: sc.insertSettled,
		enqueue: func(ctx context.Context, committing func(), msgs ...evtoutbox.Message) error {
			return sc.commit(ctx, committing, func(tx pgx.Tx) error {
				_, err := store.Enqueue(ctx, tx, msgs...)
				return err
			})
		},
		plainInsert: func(ctx context.Context, msg evtoutbox.Message) error {
			return sc.commit(ctx, func() {}, func(tx pgx.Tx) error {
				_, err := tx.Exec(ctx, "INSERT INTO outbox (topic, ordering_key, payload) VALUES ($1, $2, $3)", msg.Topic, msg.Key, msg.Payload)
				return err
			})
		},
		holdSnapshot: func(t testing.TB) {
			tx, err := db.admin.BeginTx(t.Context(), pgx.TxOptions{IsoLevel: pgx.RepeatableRead})
			require.NoError(t, err)
			t.Cleanup(func() { assert.NoError(t, tx.Rollback(context.Background())) })
			_, err = tx.Exec(t.Context(), "SELECT 1")
			require.NoError(t, err)
		},
	}
}

func (db postgresServer) textbook(t testing.TB, s site) *textbook {
	t.Helper()
	sc := db.newSchema(t, s)
	sc.exec(t, "CREATE TABLE textbook (id bigserial PRIMARY KEY, topic text NOT NULL, payload bytea NOT NULL)")
	return &textbook{
		count: sc.counter("textbook"),
		insert: func(t testing.TB, size backlog) {
			sc.exec(t, "INSERT INTO textbook (topic, payload) SELECT $1, $2 FROM generate_series(1, $3::integer)",
				size.topic, payload(size.payloadBytes), size.messages)
			sc.exec(t, "ANALYZE textbook")
		},
		enqueue: func(ctx context.Context, msg evtoutbox.Message, committing func()) error {
			return sc.commit(ctx, committing, func(tx pgx.Tx) error {
				_, err := tx.Exec(ctx, "INSERT INTO textbook (topic, payload) VALUES ($1, $2)", msg.Topic, msg.Payload)
				return err
			})
		},
		step: sc.textbookStep,
	}
}

func (sc schema) textbookStep(ctx context.Context, publish func([]plainMessage) error) (int, error) {
	var ids []int64
	err := pgx.BeginFunc(ctx, sc, func(tx pgx.Tx) error {
		rows, _ := tx.Query(ctx, "SELECT id, topic, payload FROM textbook ORDER BY id LIMIT $1 FOR UPDATE SKIP LOCKED", textbookBatch)
		msgs, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (msg plainMessage, err error) {
			var id int64
			err = row.Scan(&id, &msg.topic, &msg.payload)
			ids, msg.id = append(ids, id), strconv.FormatInt(id, 10)
			return msg, err
		})
		if err != nil || len(msgs) == 0 {
			return err
		}
		if err := publish(msgs); err != nil {
			return err
		}
		_, err = tx.Exec(ctx, "DELETE FROM textbook WHERE id = ANY ($1)", ids)
		return err
	})
	return len(ids), err
}

func (db postgresServer) consumer(t testing.TB, s site) consumer {
	t.Helper()
	sc := db.newSchema(t, s)
	sc.exec(t, "CREATE TABLE accounts (id text PRIMARY KEY, balance bigint); CREATE TABLE entries (id text PRIMARY KEY, body bytea)")
	inbox, err := postgres.NewInbox(sc.Pool, postgres.InboxConfig{Schema: sc.name, MaxHandlers: handlers})
	require.NoError(t, err)
	require.NoError(t, inbox.Migrate(t.Context()))
	handle := func(ctx context.Context, tx pgx.Tx, msg evtoutbox.ClaimedMessage) error {
		if _, err := tx.Exec(ctx, "INSERT INTO entries VALUES ($1, $2)", msg.ID, msg.Payload); err != nil {
			return err
		}
		_, err := tx.Exec(ctx, "INSERT INTO accounts VALUES ($1, 1) ON CONFLICT (id) DO UPDATE SET balance = accounts.balance + 1", msg.Key)
		return err
	}
	return consumer{
		inbox: inbox, handler: inbox.Handler(handle), entries: sc.counter("entries"),
		bare: func(ctx context.Context, msg evtoutbox.ClaimedMessage) error {
			return pgx.BeginFunc(ctx, sc, func(tx pgx.Tx) error { return handle(ctx, tx, msg) })
		},
	}
}
