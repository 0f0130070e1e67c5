package bench

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"net"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	gomysql "github.com/go-sql-driver/mysql"
	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit/mysqltest"
	"github.com/evtoutbox/outbox/stores/mysql"
)

type mysqlServer struct {
	url     url.URL
	release string
	admin   *sql.DB
	// process is the server's, or zero if it is not on this machine.
	process int
}

func onMySQL(b *testing.B, run func(b *testing.B, s site)) {
	b.Run("mysql", func(b *testing.B) { run(b, newSite(b, openMySQL(b))) })
}

func openMySQL(b *testing.B) mysqlServer {
	b.Helper()
	address := mysqlURL
	if address == "" {
		// InnoDB bypasses the system's cache, which PostgreSQL has the use of. The redo log
		// is the size of PostgreSQL's, which has no TLS here either.
		address = mysqltest.MySQL.Private(b, "--innodb-buffer-pool-size=2G", "--innodb-redo-log-capacity=1G") + "?ssl-mode=DISABLED"
	}
	parsed, err := url.Parse(address)
	if err != nil { // It would show the password.
		b.Fatal("BENCH_MYSQL_URL is not a URL with one host")
	}
	db := mysqlServer{url: *parsed}
	db.admin, err = mysql.Connect(address)
	require.NoError(b, err, "is BENCH_MYSQL_URL right?")
	b.Cleanup(func() { assert.NoError(b, db.admin.Close()) })
	var host, pidFile string
	require.NoError(b, db.admin.QueryRowContext(interrupted, "SELECT VERSION(), @@hostname, @@pid_file").Scan(&db.release, &host, &pidFile), "is BENCH_MYSQL_URL right?")
	if here, _ := os.Hostname(); host == here {
		text, _ := os.ReadFile(pidFile) // Without it, there is no such process.
		pid, _ := strconv.Atoi(strings.TrimSpace(string(text)))
		if _, err := procfs.NewProc(pid); err == nil {
			db.process = pid
		}
	}
	return db
}

func (db mysqlServer) version() string {
	number, _, _ := strings.Cut(db.release, "-")
	if strings.Contains(db.release, "MariaDB") {
		return "MariaDB " + number
	}
	return "MySQL " + number
}

func (db mysqlServer) cpu(testing.TB) (time.Duration, bool) {
	if db.process == 0 {
		return 0, false
	}
	return familyCPU(db.process)
}

// mysqlDatabase is a pool on a scratch database.
type mysqlDatabase struct {
	*sql.DB

	url          string
	placesOrders bool
}

func (db mysqlServer) newDatabase(t testing.TB, s site) mysqlDatabase {
	t.Helper()
	name := scratchName()
	_, err := db.admin.ExecContext(t.Context(), "CREATE DATABASE "+name)
	require.NoError(t, err)
	t.Cleanup(func() {
		_, err := db.admin.ExecContext(context.Background(), "DROP DATABASE "+name)
		assert.NoError(t, err)
	})
	// Connect takes no dialer, and one turn runs at a time.
	dialer := newDialer(t, s.roundTrip, s.trips)
	gomysql.RegisterDialContext("tcp", func(ctx context.Context, address string) (net.Conn, error) {
		return dialer.DialContext(ctx, "tcp", address)
	})
	t.Cleanup(func() { gomysql.DeregisterDialContext("tcp") })

	// This spares the others a round trip for each statement. The relay binds no values.
	address := db.url
	address.Path, address.RawQuery = "/"+name, strings.TrimPrefix(address.RawQuery+"&interpolateParams=true", "&")
	pool, err := mysql.Connect(address.String())
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, pool.Close()) })
	connections := cmp.Or(s.connections, poolSize)
	pool.SetMaxOpenConns(connections)
	pool.SetMaxIdleConns(connections)
	d := mysqlDatabase{pool, address.String(), s.placesOrders}
	if s.placesOrders {
		d.exec(t, "CREATE TABLE customers (id BIGINT PRIMARY KEY, spent BIGINT NOT NULL)")
		d.exec(t, "CREATE TABLE orders (id BIGINT AUTO_INCREMENT PRIMARY KEY, customer BIGINT NOT NULL, total BIGINT NOT NULL)")
		d.fill(t, backlog{messages: customers}, "customers", "id, spent", "n, 0")
	}
	for range connections { // So that nobody is timed while it logs in.
		conn, err := pool.Conn(t.Context())
		require.NoError(t, err)
		defer conn.Close()
	}
	return d
}

func (d mysqlDatabase) exec(t testing.TB, statement string, args ...any) {
	t.Helper()
	_, err := d.ExecContext(t.Context(), statement, args...)
	require.NoError(t, err)
}

func (d mysqlDatabase) counter(table string) func(testing.TB) int {
	return func(t testing.TB) (rows int) {
		require.NoError(t, d.QueryRowContext(t.Context(), "SELECT count(*) FROM "+table).Scan(&rows))
		return rows
	}
}

// fill inserts a backlog by a SELECT list, in which n is the row's number.
func (d mysqlDatabase) fill(t testing.TB, size backlog, table, columns, values string, args ...any) {
	t.Helper()
	const step = 1000 // The most that a recursive query may make by default.
	require.NoError(t, d.transact(t.Context(), nil, func(tx *sql.Tx) (err error) {
		for from := 0; from < size.messages && err == nil; from += step {
			_, err = tx.ExecContext(t.Context(), "INSERT INTO "+table+" ("+columns+") WITH RECURSIVE series (n) AS (SELECT CAST(? AS SIGNED) UNION ALL SELECT n + 1 FROM series WHERE n + 1 < ?) SELECT "+values+" FROM series",
				slices.Concat([]any{from, min(from+step, size.messages)}, args)...)
		}
		return err
	}))
	d.exec(t, "ANALYZE TABLE "+table)
}

func (d mysqlDatabase) insertSettled(t testing.TB, size backlog, state settled) {
	t.Helper()
	columns, values := "reason, last_error, failed", "'permanent', 'refused', 1"
	if !state.abandoned {
		columns, values = "published_at, expires_at", fmt.Sprintf("UTC_TIMESTAMP(6), UTC_TIMESTAMP(6) + INTERVAL %d SECOND", int(state.expiresIn.Seconds()))
	}
	d.fill(t, size, "outbox", "id, topic, ordering_key, payload, started, finished, "+columns, "CONCAT(?, LPAD(n, 12, '0')), ?, CONCAT(?, n % ?), ?, 1, 1, "+values,
		oldIDPrefix(), size.topic, size.keyPrefix, size.keys, payload(size.payloadBytes))
}

// commit is a producer's transaction.
func (d mysqlDatabase) commit(ctx context.Context, committing func(), write func(*sql.Tx) error) error {
	return d.transact(ctx, nil, func(tx *sql.Tx) error {
		defer committing()
		if err := d.placeOrder(ctx, tx); err != nil {
			return err
		}
		return write(tx)
	})
}

func (d mysqlDatabase) placeOrder(ctx context.Context, tx *sql.Tx) error {
	if !d.placesOrders {
		return nil
	}
	customer := nextCustomer()
	if _, err := tx.ExecContext(ctx, "UPDATE customers SET spent = spent + 5 WHERE id = ?", customer); err != nil {
		return err
	}
	_, err := tx.ExecContext(ctx, "INSERT INTO orders (customer, total) VALUES (?, 5)", customer)
	return err
}

func (d mysqlDatabase) transact(ctx context.Context, opts *sql.TxOptions, write func(*sql.Tx) error) error {
	tx, err := d.BeginTx(ctx, opts)
	if err != nil {
		return err
	}
	defer tx.Rollback()
	if err := write(tx); err != nil {
		return err
	}
	return tx.Commit()
}

func (db mysqlServer) outbox(t testing.TB, s site, retention time.Duration) *outbox {
	t.Helper()
	d, cfg := db.newDatabase(t, s), mysql.Config{Retention: retention}
	store, err := mysql.New(d.DB, cfg)
	require.NoError(t, err)
	require.NoError(t, store.Migrate(t.Context()))
	// Like one in another process, this producer cannot hurry the relay's poll.
	producer, err := mysql.NewProducer(cfg)
	require.NoError(t, err)
	return &outbox{
		store:         store,
		reopen:        func() (evtoutbox.Store, error) { return mysql.New(d.DB, cfg) },
		flags:         []string{"--store", d.url},
		count:         d.counter("outbox"),
		insertSettled: d.insertSettled,
		holdSnapshot:  db.holdSnapshot,
		plainInsert: func(ctx context.Context, msg evtoutbox.Message) error {
			return d.commit(ctx, func() {}, func(tx *sql.Tx) error {
				_, err := tx.ExecContext(ctx, "INSERT INTO outbox (topic, ordering_key, payload) VALUES (?, ?, ?)", msg.Topic, msg.Key, msg.Payload)
				return err
			})
		},
		insert: func(t testing.TB, size backlog) {
			d.fill(t, size, "outbox", "topic, ordering_key, payload", "?, CONCAT(?, n % ?), ?", size.topic, size.keyPrefix, size.keys, payload(size.payloadBytes))
		},
		enqueue: func(ctx context.Context, committing func(), msgs ...evtoutbox.Message) error {
			return d.commit(ctx, committing, func(tx *sql.Tx) error {
				_, err := producer.Enqueue(ctx, tx, msgs...)
				return err
			})
		},
	}
}

func (db mysqlServer) holdSnapshot(t testing.TB) {
	t.Helper()
	conn, err := db.admin.Conn(t.Context())
	require.NoError(t, err)
	t.Cleanup(func() {
		_, err := conn.ExecContext(context.Background(), "ROLLBACK")
		assert.NoError(t, err, "the snapshot must last to the end")
		assert.NoError(t, conn.Close())
	})
	for _, statement := range []string{"SET TRANSACTION ISOLATION LEVEL REPEATABLE READ", "START TRANSACTION WITH CONSISTENT SNAPSHOT"} {
		_, err := conn.ExecContext(t.Context(), statement)
		require.NoError(t, err)
	}
}

func (db mysqlServer) textbook(t testing.TB, s site) *textbook {
	t.Helper()
	d := db.newDatabase(t, s)
	d.exec(t, "CREATE TABLE textbook (id BIGINT AUTO_INCREMENT PRIMARY KEY, topic VARCHAR(255) NOT NULL, payload MEDIUMBLOB NOT NULL)")
	return &textbook{
		count: d.counter("textbook"),
		insert: func(t testing.TB, size backlog) {
			d.fill(t, size, "textbook", "topic, payload", "?, ?", size.topic, payload(size.payloadBytes))
		},
		enqueue: func(ctx context.Context, msg evtoutbox.Message, committing func()) error {
			return d.commit(ctx, committing, func(tx *sql.Tx) error {
				_, err := tx.ExecContext(ctx, "INSERT INTO textbook (topic, payload) VALUES (?, ?)", msg.Topic, msg.Payload)
				return err
			})
		},
		step: d.textbookStep,
	}
}

// textbookStep runs at READ COMMITTED, or it would lock the gap that producers write into.
func (d mysqlDatabase) textbookStep(ctx context.Context, publish func([]plainMessage) error) (int, error) {
	var ids []string
	err := d.transact(ctx, &sql.TxOptions{Isolation: sql.LevelReadCommitted}, func(tx *sql.Tx) error {
		rows, err := tx.QueryContext(ctx, "SELECT id, topic, payload FROM textbook ORDER BY id LIMIT ? FOR UPDATE SKIP LOCKED", textbookBatch)
		if err != nil {
			return err
		}
		defer rows.Close()
		var msgs []plainMessage
		for rows.Next() {
			var msg plainMessage
			if err := rows.Scan(&msg.id, &msg.topic, &msg.payload); err != nil {
				return err
			}
			msgs, ids = append(msgs, msg), append(ids, msg.id)
		}
		if err := rows.Err(); err != nil || len(msgs) == 0 {
			return err
		}
		if err := publish(msgs); err != nil {
			return err
		}
		_, err = tx.ExecContext(ctx, "DELETE FROM textbook WHERE id IN ("+strings.Join(ids, ",")+")")
		return err
	})
	return len(ids), err
}
