//go:build unix

// Package debeziumtest gives tests Debezium in Kafka Connect, from Maven Central, and databases
// that it can read. TestMain must call [testkit.Main].
package debeziumtest

import (
	"bytes"
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	_ "github.com/jackc/pgx/v5/stdlib" // For database/sql.
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/javatest"
	"github.com/evtoutbox/outbox/internal/testkit/kafkatest"
	"github.com/evtoutbox/outbox/internal/testkit/mysqltest"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
)

// Version is the release of Debezium that runs.
const Version = "3.7.1.Final"

// Postgres starts a server with logical decoding, and returns its URL. [pgtest.DatabaseAt] makes more databases.
func Postgres(t testing.TB) string {
	t.Helper()
	return pgtest.Alone(t, "wal_level=logical", "max_replication_slots=64", "max_wal_senders=64", "max_wal_size=1GB").URL()
}

// MySQL starts a server with a binary log, and returns the URL of a database on it.
func MySQL(t testing.TB, options ...string) string {
	t.Helper()
	return mysqltest.MySQL.Private(t, options...)
}

// Open connects to a postgres:// or mysql:// URL until the test ends.
func Open(t testing.TB, databaseURL string) *sql.DB {
	t.Helper()
	u, err := url.Parse(databaseURL)
	require.NoError(t, err)
	driver, source := "pgx", databaseURL
	if u.Scheme == "mysql" {
		driver, source = "mysql", fmt.Sprintf("%s@tcp(%s)%s?multiStatements=true", u.User, u.Host, u.Path)
	}
	db, err := sql.Open(driver, source)
	require.NoError(t, err)
	t.Cleanup(func() { db.Close() })
	return db
}

// Config returns the keys by which a connector with the outbox router, whose alias is "outbox",
// reads a table of the database from now on. The more add to them. Converters are left to the caller.
func Config(t testing.TB, databaseURL, table string, more map[string]string) map[string]string {
	t.Helper()
	u, err := url.Parse(databaseURL)
	require.NoError(t, err)
	name, database := testkit.UniqueName(), strings.TrimPrefix(u.Path, "/")
	password, _ := u.User.Password()
	config := map[string]string{
		"name": name, "topic.prefix": "shop", "snapshot.mode": "no_data", "custom.metric.tags": "name=" + name,
		"database.hostname": u.Hostname(), "database.port": u.Port(), "database.user": u.User.Username(), "database.password": password,
		"transforms": "outbox", "transforms.outbox.type": "io.debezium.transforms.outbox.EventRouter",
	}
	if u.Scheme == "mysql" {
		// A user of its own tells the connector's session from the others.
		_, err := Open(t, databaseURL).Exec(fmt.Sprintf("CREATE USER %s IDENTIFIED BY '%s'; GRANT ALL ON *.* TO %[1]s", name, password))
		require.NoError(t, err)
		maps.Copy(config, map[string]string{
			"connector.class": "io.debezium.connector.mysql.MySqlConnector", "database.user": name,
			"database.server.id": strconv.Itoa(2 + rand.IntN(1<<30)), "database.connectionTimeZone": "UTC",
			"database.include.list": database, "table.include.list": database + "." + table,
			"schema.history.internal": "io.debezium.relational.history.MemorySchemaHistory",
			"include.schema.changes":  "false", "snapshot.locking.mode": "none",
		})
	} else {
		maps.Copy(config, map[string]string{
			"connector.class": "io.debezium.connector.postgresql.PostgresConnector", "plugin.name": "pgoutput",
			"database.dbname": database, "table.include.list": "public." + table,
			"slot.name": name, "publication.name": name, "publication.autocreate.mode": "filtered",
		})
	}
	maps.Copy(config, more)
	return config
}

// File writes a configuration as Kafka Connect takes it, and returns the path.
func File(t testing.TB, config map[string]string) string {
	t.Helper()
	text, err := json.MarshalIndent(map[string]any{"name": config["name"], "config": config}, "", "  ")
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "connector.json")
	require.NoError(t, os.WriteFile(path, text, 0o600))
	return path
}

// A Worker is one standalone Kafka Connect. Its offsets outlive a stop, and its connectors do not.
type Worker struct {
	*testkit.Node
}

// tracing has the router pass on a row's trace, and exports nothing.
var tracing = []string{"-Dotel.java.global-autoconfigure.enabled=true", "-Dotel.traces.exporter=none", "-Dotel.metrics.exporter=none", "-Dotel.logs.exporter=none"}

// NewWorker prepares a worker, which [testkit.Node.Start] starts. With fullSpeed, for
// benchmarks, the JVM has the options of Kafka's own start script, and no tracing.
func NewWorker(t testing.TB, cluster *kafkatest.Cluster, fullSpeed bool) *Worker {
	t.Helper()
	artifacts := []string{"io.debezium:debezium-connect-plugins:" + Version,
		"io.debezium:debezium-connector-postgres:" + Version, "io.debezium:debezium-connector-mysql:" + Version,
		"org.apache.kafka:connect-runtime:" + kafkatest.Version(), "org.slf4j:slf4j-api:2.0.20", "org.slf4j:slf4j-simple:2.0.20"}
	if !fullSpeed {
		artifacts = append(artifacts, "io.opentelemetry:opentelemetry-api:1.62.0", "io.opentelemetry:opentelemetry-sdk-extension-autoconfigure:1.62.0")
	}
	classPath := javatest.ClassPath(t, artifacts...)
	testkit.ReportUsed("Debezium", Version, "Maven Central")
	w := &Worker{testkit.NewNode(t, "connect", func(n *testkit.Node) (*exec.Cmd, error) {
		args := []string{"-Djava.io.tmpdir=" + n.Dir, "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
			"org.apache.kafka.connect.cli.ConnectStandalone", "worker.properties"}
		if fullSpeed {
			return exec.Command("java", append([]string{"-Xms256M", "-Xmx2G", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20", "-XX:-UsePerfData", "-cp", classPath}, args...)...), nil
		}
		return javatest.Command(classPath, append(tracing, args...)...), nil
	})}
	w.Ready = func(ctx context.Context) error { return w.Call(ctx, http.MethodGet, "/connectors", nil, nil) }
	require.NoError(t, os.WriteFile(filepath.Join(w.Dir, "worker.properties"), fmt.Appendf(nil, `bootstrap.servers=%s
listeners=http://%s
plugin.discovery=service_load
offset.storage.file.filename=offsets
offset.flush.interval.ms=1000
key.converter=org.apache.kafka.connect.json.JsonConverter
value.converter=org.apache.kafka.connect.json.JsonConverter
`, cluster, w.Addr()), 0o600))
	return w
}

// Add starts a connector from [Config], and waits until it reads the database's log. When the
// test ends the connector is removed, with its slot.
func (w *Worker) Add(t testing.TB, databaseURL string, config map[string]string) {
	t.Helper()
	db, name := Open(t, databaseURL), config["name"]
	reading := "SELECT 1 FROM information_schema.processlist WHERE user = '" + name + "' AND command LIKE 'Binlog Dump%'"
	if slot := config["slot.name"]; slot != "" {
		reading = "SELECT 1 FROM pg_replication_slots JOIN pg_stat_replication ON pid = active_pid WHERE slot_name = '" + slot + "' AND state <> 'startup'"
		t.Cleanup(func() {
			assert.NoError(t, testkit.Retry(testkit.CommandTimeout, nil, func(ctx context.Context) error {
				_, err := db.ExecContext(ctx, "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = $1", slot)
				return err
			}))
		})
	}
	require.NoError(t, w.Call(t.Context(), http.MethodPut, "/connectors/"+name+"/config", config, nil))
	t.Cleanup(func() { _ = w.Remove(name) }) // The test may have removed it, or stopped the worker.
	require.NoError(t, testkit.Retry(testkit.StartTimeout, nil, func(ctx context.Context) error {
		return cmp.Or(w.Failure(ctx, name), db.QueryRowContext(ctx, reading).Scan(new(int)))
	}), w.LogTail())
}

// Remove stops a connector, and leaves its slot.
func (w *Worker) Remove(name string) error {
	ctx, cancel := context.WithTimeout(context.Background(), testkit.CommandTimeout)
	defer cancel()
	return w.Call(ctx, http.MethodDelete, "/connectors/"+name, nil, nil)
}

// Failure returns the trace of a connector that has failed, as an error that ends a [testkit.Retry].
func (w *Worker) Failure(ctx context.Context, name string) error {
	type state struct{ State, Trace string }
	var status struct {
		Connector state
		Tasks     []state
	}
	if err := w.Call(ctx, http.MethodGet, "/connectors/"+name+"/status", nil, &status); err != nil {
		return err
	}
	for _, s := range append(status.Tasks, status.Connector) {
		if s.State == "FAILED" {
			return testkit.Final(errors.New(s.Trace))
		}
	}
	return nil
}

// Call makes a request of the REST API. The body and the reply are JSON, and either may be nil.
func (w *Worker) Call(ctx context.Context, method, path string, body, reply any) error {
	var text []byte
	if body != nil {
		text, _ = json.Marshal(body) // The worker refuses an empty one.
	}
	request, err := http.NewRequestWithContext(ctx, method, "http://"+w.Addr()+path, bytes.NewReader(text))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	text, err = io.ReadAll(response.Body)
	switch {
	case err == nil && response.StatusCode >= http.StatusMultipleChoices:
		return fmt.Errorf("%s %s: %s: %s", method, path, response.Status, text)
	case err == nil && reply != nil:
		return json.Unmarshal(text, reply)
	}
	return err
}
