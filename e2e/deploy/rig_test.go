//go:build linux

package deploy

import (
	"context"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/natstest"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
)

func TestMain(m *testing.M) { testkit.Main(m) }

const (
	chart    = "../../deploy"
	patience = 2 * time.Minute
)

func binary(t *testing.T) string {
	t.Helper()
	return testkit.BuildBinary(t, "github.com/evtoutbox/outbox/cmd/evtoutbox")
}

// tool returns the path of an installed program.
func tool(t *testing.T, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		testkit.Need(t, name, testkit.Unavailable("it is not on PATH"))
	}
	return path
}

func await(t *testing.T, what string, check func(*assert.CollectT)) {
	t.Helper()
	require.EventuallyWithT(t, check, patience, 200*time.Millisecond, what)
}

func writeFile(t *testing.T, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// process is one whose output is shown if the test fails.
type process struct {
	*testkit.Process

	logPath string
}

func start(t *testing.T, cmd *exec.Cmd) process {
	t.Helper()
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	require.NoError(t, err)
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	p := process{testkit.Start(t, cmd), log.Name()}
	t.Cleanup(func() {
		if text := p.log(); t.Failed() {
			t.Logf("%s:\n%s", cmd, text[max(len(text)-3000, 0):])
		}
	})
	return p
}

func (p process) log() string {
	text, _ := os.ReadFile(p.logPath)
	return string(text)
}

func get(url string) (status int, body string) {
	request, err := http.NewRequest(http.MethodGet, url, http.NoBody)
	if err != nil {
		return 0, err.Error()
	}
	return send(request)
}

// send returns a status of zero while nothing answers.
func send(request *http.Request) (status int, body string) {
	reply, err := (&http.Client{Timeout: patience}).Do(request)
	if err != nil {
		return 0, err.Error()
	}
	defer reply.Body.Close()
	text, _ := io.ReadAll(reply.Body)
	return reply.StatusCode, string(text)
}

// servers are an empty database, and a broker with a stream for orders.>.
type servers struct {
	t        *testing.T
	database string
	pool     *pgxpool.Pool
	broker   *natstest.Server
	stream   jetstream.Stream
}

func newServers(t *testing.T) *servers {
	t.Helper()
	s := &servers{t: t, database: pgtest.Database(t), broker: natstest.NewServer(t)}
	var err error
	s.pool, err = pgxpool.New(context.Background(), s.database)
	require.NoError(t, err)
	t.Cleanup(s.pool.Close)
	conn, err := nats.Connect(s.broker.URL(), nats.MaxReconnects(-1), nats.ReconnectWait(100*time.Millisecond))
	require.NoError(t, err)
	t.Cleanup(conn.Close)
	js, err := jetstream.New(conn)
	require.NoError(t, err)
	s.stream, err = js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "orders", Subjects: []string{"orders.>"}})
	require.NoError(t, err)
	return s
}

func (s *servers) exec(sql string, args ...any) {
	s.t.Helper()
	_, err := s.pool.Exec(s.t.Context(), sql, args...)
	require.NoError(s.t, err)
}

func (s *servers) enqueue(table, topic string, count int) {
	s.t.Helper()
	s.exec("INSERT INTO "+table+" (topic, ordering_key, payload) SELECT $1, $1 || n, '{}' FROM generate_series(1, $2) n", topic, count)
}

func (s *servers) awaitInStream(count int) {
	s.t.Helper()
	await(s.t, "the messages reach the stream", func(c *assert.CollectT) {
		info, err := s.stream.Info(s.t.Context())
		require.NoError(c, err)
		assert.EqualValues(c, count, info.State.Msgs)
	})
}
