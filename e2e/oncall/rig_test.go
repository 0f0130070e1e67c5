//go:build unix

package oncall

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

const (
	patience = 2 * time.Minute

	// pollPause is long, since each look starts a process.
	pollPause = 2 * time.Second
)

// together runs all the cases at once, whatever -parallel is, since they mostly wait.
func together(t *testing.T, cases map[string]func(*testing.T)) {
	t.Helper()
	var running sync.WaitGroup
	for name, test := range cases {
		running.Go(func() { t.Run(name, test) })
	}
	running.Wait()
}

// site is an outbox, the directory that has its relay.yaml, and a webhook.
type site struct {
	t          *testing.T
	store, dir string
	bin        string
	log        syncBuffer

	hook *httptest.Server
	mu   sync.Mutex
	// answer gives the webhook's status. If it is nil, that is 200.
	answer   func(*http.Request) int
	arrivals map[string]time.Time // By path and ID.
}

type syncBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *syncBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *syncBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

func newSite(t *testing.T, store string) *site {
	t.Helper()
	s := &site{t: t, store: store, dir: t.TempDir(), arrivals: map[string]time.Time{}}
	s.bin = filepath.Dir(testkit.BuildBinary(t, "github.com/evtoutbox/outbox/cmd/evtoutbox"))
	s.hook = httptest.NewServer(s)
	t.Cleanup(func() {
		if s.hook.Close(); t.Failed() {
			t.Logf("the processes' logs:\n%.4000s", &s.log)
		}
	})
	return s
}

func (s *site) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	_, _ = io.Copy(io.Discard, req.Body)
	s.mu.Lock()
	answer := s.answer
	s.mu.Unlock()
	if answer != nil {
		if status := answer(req); status != http.StatusOK {
			w.WriteHeader(status)
			return
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.arrivals[req.URL.Path+" "+req.Header.Get("Outbox-Id")] = time.Now()
}

func (s *site) answerWith(answer func(*http.Request) int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.answer = answer
}

func (s *site) arrivedSince(since time.Time) (count int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, at := range s.arrivals {
		if at.After(since) {
			count++
		}
	}
	return count
}

func (s *site) awaitArrivals(count int) {
	s.t.Helper()
	s.await(patience, func() error { return equal("arrivals", count, s.arrivedSince(time.Time{})) })
}

func equal[T comparable](what string, want, got T) error {
	if got != want {
		return fmt.Errorf("%s: want %v, got %v", what, want, got)
	}
	return nil
}

// await fails only by a try that began after the limit, since one may take long on a busy machine.
func (s *site) await(limit time.Duration, try func() error) {
	s.t.Helper()
	for deadline := time.Now().Add(limit); ; time.Sleep(pollPause) {
		isLast := time.Now().After(deadline)
		err := try()
		if err == nil {
			return
		}
		require.False(s.t, isLast, "%v", err)
	}
}

func (s *site) write(name, content string) {
	s.t.Helper()
	path := filepath.Join(s.dir, name)
	require.NoError(s.t, os.WriteFile(path+".next", []byte(content), 0o600))
	require.NoError(s.t, os.Rename(path+".next", path))
}

// configure replaces the relay's file. $HOOK is the webhook.
func (s *site) configure(settings string) {
	s.t.Helper()
	s.write("relay.yaml", "store: ${DATABASE_URL}\n"+strings.ReplaceAll(settings, "$HOOK", s.hook.URL)+"\n")
}

func (s *site) setUp(settings string) *site {
	s.t.Helper()
	s.configure(settings)
	s.must("evtoutbox migrate --config relay.yaml")
	return s
}

// shell returns a line as an operator would paste it.
func (s *site) shell(line string) *exec.Cmd {
	cmd := exec.Command("sh", "-c", line) //nolint:noctx // It ends by itself, or the testkit ends it.
	cmd.Dir, cmd.Env = s.dir, []string{"PATH=" + s.bin + ":" + os.Getenv("PATH"), "PWD=" + s.dir, "DATABASE_URL=" + s.store}
	return cmd
}

func (s *site) try(line string) (string, error) {
	var stdout, stderr bytes.Buffer
	cmd := s.shell(line)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err != nil {
		return "", fmt.Errorf("%.200s: %w\n%.3000s%s", line, err, &stdout, &stderr)
	}
	return stdout.String(), nil
}

func (s *site) must(line string) string {
	s.t.Helper()
	printed, err := s.try(line)
	require.NoError(s.t, err)
	return printed
}

func (s *site) start(line string) *testkit.Process {
	s.t.Helper()
	cmd := s.shell("exec " + line)
	cmd.Stdout, cmd.Stderr = &s.log, &s.log
	return testkit.Start(s.t, cmd)
}

// startRelay returns once the store knows of it.
func (s *site) startRelay(name string) *testkit.Process {
	s.t.Helper()
	relay := s.start("evtoutbox relay --config relay.yaml --relay-name " + name)
	s.await(patience, func() error { return equal(name+" is live", true, s.relays()[name].ID != "") })
	return relay
}

// relays returns the live ones, by name.
func (s *site) relays() map[string]evtoutbox.RelayRecord {
	s.t.Helper()
	var report struct{ Relays []evtoutbox.RelayRecord }
	require.NoError(s.t, json.Unmarshal([]byte(s.must("evtoutbox status --config relay.yaml --json --details")), &report))
	require.NotNil(s.t, report.Relays, "an array, even if it is empty")
	byName := map[string]evtoutbox.RelayRecord{}
	for _, relay := range report.Relays {
		byName[relay.Name] = relay
	}
	return byName
}

// enqueue adds messages whose IDs are the topic, a dash and a number from 0.
func (s *site) enqueue(count int, topic, key string, flags ...string) {
	s.t.Helper()
	var lines strings.Builder
	for n := range count {
		fmt.Fprintf(&lines, `{"id":"%s-%d","topic":%[1]q,"key":%[3]q,"payload":"{}"}`+"\n", topic, n, key)
	}
	s.write("messages.jsonl", lines.String())
	s.must("evtoutbox enqueue --config relay.yaml < messages.jsonl " + strings.Join(flags, " "))
}

func (s *site) connect() *pgx.Conn {
	s.t.Helper()
	conn, err := pgx.Connect(s.t.Context(), s.store)
	require.NoError(s.t, err)
	s.t.Cleanup(func() { _ = conn.Close(context.Background()) })
	return conn
}

func (s *site) sql(conn *pgx.Conn, statement string) {
	s.t.Helper()
	_, err := conn.Exec(s.t.Context(), statement)
	require.NoError(s.t, err)
}
