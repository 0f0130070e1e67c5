//go:build unix

package adopt

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/debeziumtest"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
)

func onPostgres(t *testing.T) *rig {
	t.Parallel()
	return newRig(t, pgtest.Database(t))
}

func TestPostgresOrdersWritersThatInsertBeforeTheyLock(t *testing.T) {
	r := onPostgres(t)
	r.exec("CREATE TABLE outbox " + outboxColumns + "); CREATE TABLE orders AS SELECT 0 AS version")
	r.must("adopt", "--debezium", r.connectorFile())
	const update = "UPDATE orders SET version = version + 1"
	second := r.begin(insertRow + "('b', 'order', 'k', 'second')")
	first := r.begin(insertRow + "('a', 'order', 'k', 'first'); " + update)
	var waiter errgroup.Group
	waiter.Go(func() error {
		if _, err := second.ExecContext(t.Context(), update); err != nil {
			return err
		}
		return second.Commit()
	})
	r.awaitALockWait()
	require.NoError(t, first.Commit())
	require.NoError(t, waiter.Wait())
	assert.Equal(t, map[string][]string{"k": {"first", "second"}}, payloadsByKey(r.drain()))
}

func TestPostgresForwardsPartitionsThatComeLater(t *testing.T) {
	r := onPostgres(t)
	name, ownerURL := r.newUser()
	r.exec("GRANT CREATE ON SCHEMA public TO " + name)
	owner := openRig(t, ownerURL)
	owner.exec("CREATE TABLE outbox " + outboxColumns + ") PARTITION BY LIST (aggregatetype); CREATE TABLE outbox_a PARTITION OF outbox FOR VALUES IN ('a')")
	r.must("adopt", "--debezium", r.connectorFile("table.include.list", "public.outbox_.*"))
	owner.exec(`CREATE TABLE outbox_b (payload text, aggregateid varchar(300), aggregatetype varchar(300), id varchar(300));
		ALTER TABLE outbox ATTACH PARTITION outbox_b FOR VALUES IN ('b')`)
	owner.exec(insertRow + "('1', 'a', 'k', '1'), ('2', 'b', 'k', '2'), ('3', 'a', 'k', '3')")
	assert.Equal(t, map[string][]string{"k": {"1", "2", "3"}}, payloadsByKey(r.drain()))

	// Marking a row moves it, which fires the trigger again.
	r.exec(`CREATE TABLE events (id serial, aggregate_id text, type text, body text, sent boolean DEFAULT false) PARTITION BY LIST (sent);
		CREATE TABLE unsent PARTITION OF events FOR VALUES IN (false); CREATE TABLE sent PARTITION OF events FOR VALUES IN (true);` + insertEvent + "('k', 't', '1')")
	r.must("adopt", eventFlags("--sent-column", "sent", "--order-column", "id")...)
	r.exec(insertEvent + "('k', 't', '2')")
	assert.Equal(t, map[string][]string{"k": {"1", "2"}}, payloadsByKey(r.drain()))
	assert.Empty(t, r.texts("SELECT body FROM unsent"))
}

func TestPostgresLosesNothingToAnAlter(t *testing.T) {
	r := onPostgres(t)
	r.db.SetMaxOpenConns(1) // The session keeps its plans.
	r.createEvents(", sent_at timestamptz")
	flags := eventFlags("--sent-column", "sent_at")
	r.must("adopt", flags...)
	r.exec(insertEvent + "('k', 't', '1')")
	r.exec("ALTER TABLE events ALTER body TYPE jsonb USING body::jsonb, ALTER aggregate_id TYPE varchar(9), ADD COLUMN extra int")
	r.exec(insertEvent + "('k', 't', '2')")
	r.exec("ALTER TABLE events RENAME TO renamed; ALTER TABLE renamed DROP COLUMN sent_at")
	r.exec("INSERT INTO renamed (aggregate_id, type, body) VALUES ('k', 't', '3')")
	assert.Equal(t, map[string][]string{"k": {"1", "2", "3"}}, payloadsByKey(r.drain()))

	r.exec("ALTER TABLE renamed ALTER body TYPE bytea USING ''")
	r.exec("INSERT INTO renamed (type, body) VALUES ('t', '4')")
	r.exec("ALTER TABLE renamed RENAME body TO payload")
	r.exec("INSERT INTO renamed (type, payload) VALUES ('t', '5')")
	stored := r.stored()
	require.Len(t, stored, 2)
	assert.Contains(t, stored[0].LastError, "has become bytea")
	assert.Contains(t, stored[1].LastError, "body")
	assert.JSONEq(t, `{"id":5, "aggregate_id":null, "type":"t", "payload":"\\x35", "extra":null}`, string(stored[1].Payload))

	r.must("adopt", eventFlags("--from", "renamed", "--payload-column", "payload", "--delete-sent")...)
	r.exec("INSERT INTO renamed (type, payload) VALUES ('t', '6')")
	assert.Equal(t, map[string][]string{"": {"6"}}, payloadsByKey(r.drain()))
}

func TestPostgresWritersMayBeSerializableOrPrepared(t *testing.T) {
	r := onPostgres(t)
	r.createEvents(", sent_at timestamptz")
	r.must("adopt", eventFlags("--sent-column", "sent_at")...)
	names := []string{testkit.UniqueName(), testkit.UniqueName(), testkit.UniqueName()}
	for _, name := range names {
		conn, err := r.db.Conn(t.Context())
		require.NoError(t, err)
		for _, statement := range []string{"BEGIN ISOLATION LEVEL SERIALIZABLE", insertEvent + "('" + name + "', 't', 'p')", "PREPARE TRANSACTION '" + name + "'"} {
			prepared, err := conn.PrepareContext(t.Context(), statement) // As JDBC sends it.
			require.NoError(t, err)
			_, err = prepared.ExecContext(t.Context())
			assert.NoError(t, errors.Join(err, prepared.Close()))
		}
		require.NoError(t, conn.Close())
	}
	for _, name := range names {
		r.exec("COMMIT PREPARED '" + name + "'")
	}
	assert.Len(t, r.drain(), len(names))
	assert.Empty(t, r.texts("SELECT body FROM events WHERE sent_at IS NULL"))
}

func TestPostgresLendsTheOutboxToNoOtherTable(t *testing.T) {
	r := onPostgres(t)
	name, userURL := r.newUser()
	r.exec("CREATE TABLE outbox " + outboxColumns + "); ALTER DEFAULT PRIVILEGES GRANT EXECUTE ON FUNCTIONS TO " + name)
	r.must("adopt", "--debezium", r.connectorFile())
	function := r.texts("SELECT tgfoid::regprocedure FROM pg_trigger WHERE tgname = 'evtoutbox_forward'")[0]
	_, err := debeziumtest.Open(t, userURL).ExecContext(t.Context(), "CREATE TEMP TABLE mine (); CREATE TRIGGER t AFTER INSERT ON mine FOR EACH ROW EXECUTE FUNCTION "+function)
	assert.ErrorContains(t, err, "permission denied for function")
}

func TestPostgresInOtherEncodings(t *testing.T) {
	admin := onPostgres(t)
	for encoding, row := range map[string]struct{ written, sent string }{"LATIN1": {`\xe9`, "é"}, "SQL_ASCII": {`\xff`, "\xff"}} {
		name := testkit.UniqueName()
		admin.exec("CREATE DATABASE " + name + " TEMPLATE template0 LOCALE 'C' ENCODING " + encoding)
		t.Cleanup(func() {
			_, err := admin.db.Exec("DROP DATABASE " + name + " WITH (FORCE)")
			assert.NoError(t, err)
		})
		r := newRig(t, testkit.WithPath(t, admin.url, name))
		r.createEvents("")
		r.must("adopt", eventFlags("--delete-sent", "--topic", "é.*")...)
		r.exec(insertEvent + "('k', 't', E'" + row.written + "'), (E'" + row.written + "', 't', 'p'), (NULL, NULL, E'" + row.written + "')")
		sent, want := r.drain(), map[string][]string{"k": {row.sent}}
		if encoding == "LATIN1" {
			want["é"] = []string{"p"}
		}
		require.Equal(t, want, payloadsByKey(sent), encoding)
		assert.Equal(t, "é.t", sent[0].Topic)
		assert.Len(t, r.stored(), 3-len(want))
	}
}

func TestDebeziumsRowsShutOutTheReleasesRelay(t *testing.T) {
	t.Parallel()
	release, databaseURL := testkit.BuildReleased(t, binary), pgtest.Database(t)
	var delivered atomic.Int64
	webhook := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { delivered.Add(1) }))
	t.Cleanup(webhook.Close)
	log, err := os.Create(filepath.Join(t.TempDir(), "relay.log"))
	require.NoError(t, err)
	defer log.Close()
	require.NoError(t, testkit.RunToEnd(exec.Command(release, "migrate", "--store", databaseURL, "--table", "evtoutbox"), patience))
	relay := exec.Command(release, "relay", "--store", databaseURL, "--table", "evtoutbox", "--transport", webhook.URL)
	relay.Stderr = log
	testkit.Start(t, relay)

	r := openRig(t, databaseURL)
	deliverOne := func() {
		r.exec("INSERT INTO evtoutbox (topic, payload) VALUES ('t', '')")
		await(t, "the release has delivered", func() bool { return len(r.texts("SELECT id FROM evtoutbox")) == 0 })
	}
	deliverOne()
	r.exec("CREATE TABLE outbox " + outboxColumns + ")")
	file := r.connectorFile()
	_, stderr, _ := r.run("adopt", "--debezium", file)
	assert.Contains(t, stderr, "older format")

	r.must("migrate")
	r.must("adopt", "--debezium", file)
	r.exec(insertRow + "('a', 'order', 'k', 'p')")
	await(t, "the release's relay is refused", func() bool {
		text, err := os.ReadFile(log.Name())
		require.NoError(t, err)
		return strings.Contains(string(text), "whose rows this relay cannot convert")
	})
	// What the release's claim would insert, after an undo that leaves a row behind.
	r.must("adopt", "--debezium", file, "--undo")
	_, err = r.db.ExecContext(t.Context(), "INSERT INTO evtoutbox_claims VALUES (gen_random_uuid(), now(), '{a}', '{}')")
	require.ErrorContains(t, err, "cannot convert")
	assert.Equal(t, evtoutbox.Attempts{}, r.stored()[0].Attempts)

	await(t, "today's relay has sent it", func() bool { return len(r.drain()) == 1 })
	deliverOne()
	assert.EqualValues(t, 2, delivered.Load())
}
