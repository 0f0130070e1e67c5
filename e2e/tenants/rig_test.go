//go:build linux

package tenants

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
	"github.com/evtoutbox/outbox/stores/postgres"
)

func TestMain(m *testing.M) { testkit.Main(m) }

const (
	patience = 10 * time.Minute

	// ownName tells the rig's connections from the relay's.
	ownName = "rig"
)

// rig is a database of tenants, and a relay that writes their messages to its standard output.
type rig struct {
	t          testing.TB
	pool       *pgxpool.Pool
	url        string
	file, page string
	relay      *testkit.Process

	mu       sync.Mutex
	log      strings.Builder
	arrivals map[string][]time.Time // By ID.
	bulk     int                    // Counts those whose IDs begin with "bulk-".
}

func newRig(t testing.TB, tenants int) *rig {
	t.Helper()
	r := &rig{t: t, url: pgtest.Database(t), file: filepath.Join(t.TempDir(), "relay.yaml"), page: testkit.FreeAddr(t), arrivals: map[string][]time.Time{}}
	config, err := pgxpool.ParseConfig(r.url)
	require.NoError(t, err)
	config.ConnConfig.RuntimeParams["application_name"] = ownName
	r.pool, err = pgxpool.NewWithConfig(context.Background(), config)
	require.NoError(t, err)
	t.Cleanup(r.pool.Close)
	for n := range tenants {
		r.addTenant(n)
	}
	return r
}

func schema(n int) string { return fmt.Sprint("tenant_", n) }

func (r *rig) exec(sql string, args ...any) {
	r.t.Helper()
	_, err := r.pool.Exec(r.t.Context(), sql, args...)
	require.NoError(r.t, err)
}

func (r *rig) addTenant(n int) {
	r.t.Helper()
	r.exec("CREATE SCHEMA " + schema(n))
	store, err := postgres.New(r.pool, postgres.Config{Schema: schema(n)})
	require.NoError(r.t, err)
	require.NoError(r.t, store.Migrate(r.t.Context()))
}

// configure replaces the relay's file.
func (r *rig) configure(settings string) {
	r.t.Helper()
	content := fmt.Sprintf("listen: %s\nstore: ${DATABASE_URL}\nschema: \"tenant_*\"\n%s\n", r.page, settings)
	require.NoError(r.t, os.WriteFile(r.file+".next", []byte(content), 0o600))
	require.NoError(r.t, os.Rename(r.file+".next", r.file))
}

const toStdout = `transport: "stdout:"`

func (r *rig) start(args ...string) {
	r.t.Helper()
	reader, writer, err := os.Pipe()
	require.NoError(r.t, err)
	defer writer.Close()
	go func() {
		defer reader.Close()
		for lines := bufio.NewScanner(reader); lines.Scan(); {
			var msg struct{ ID string }
			_ = json.Unmarshal(lines.Bytes(), &msg) // A bad line is a message that never arrives.
			r.mu.Lock()
			r.arrivals[msg.ID] = append(r.arrivals[msg.ID], time.Now())
			if strings.HasPrefix(msg.ID, "bulk-") {
				r.bulk++
			}
			r.mu.Unlock()
		}
	}()
	cmd := exec.Command(testkit.BuildBinary(r.t, "github.com/evtoutbox/outbox/cmd/evtoutbox"), append([]string{"relay"}, args...)...) //nolint:noctx // The testkit ends it.
	cmd.Env, cmd.Stdout, cmd.Stderr = []string{"DATABASE_URL=" + r.url}, writer, r
	r.relay = testkit.Start(r.t, cmd)
	r.t.Cleanup(func() {
		if r.t.Failed() {
			r.t.Logf("the relay's log:\n%.6000s", r.logged())
		}
	})
}

func (r *rig) Write(line []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.Write(line)
}

func (r *rig) logged() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.String()
}

func (r *rig) await(what string, pause time.Duration, condition func() bool) {
	r.t.Helper()
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(pause) {
		select {
		case <-r.relay.Exited():
			require.FailNow(r.t, "the relay ended before "+what)
		default:
			require.True(r.t, time.Now().Before(deadline), what)
		}
	}
}

func (r *rig) awaitLog(text string) {
	r.t.Helper()
	r.await("it logs "+text, 20*time.Millisecond, func() bool { return strings.Contains(r.logged(), text) })
}

// get returns nothing while the relay does not answer.
func (r *rig) get(path string) string {
	request, err := http.NewRequestWithContext(r.t.Context(), http.MethodGet, "http://"+r.page+path, http.NoBody)
	require.NoError(r.t, err)
	reply, err := http.DefaultClient.Do(request)
	if err != nil {
		return ""
	}
	defer reply.Body.Close()
	body, _ := io.ReadAll(reply.Body)
	return string(body)
}

// awaitServing waits until so many tenants are served, and all is in order.
func (r *rig) awaitServing(tenants int) {
	r.t.Helper()
	isReady := func() bool { return r.get("/readyz") == "ready\n" }
	count := fmt.Sprintf(`evtoutbox_tenants{outbox="outbox"} %d`+"\n", tenants)
	r.await("all tenants are served", 200*time.Millisecond, func() bool {
		// A scrape is costly, so it waits for readiness, which a tenant that was found meanwhile may lack.
		return isReady() && strings.Contains(r.get("/metrics"), count) && isReady()
	})
}

func (r *rig) enqueue(tenant int, id string) {
	r.t.Helper()
	r.exec("INSERT INTO "+schema(tenant)+".outbox (id, topic, payload) VALUES ($1, 'orders', '{}')", id)
}

// arrived waits until a message has come so many times, and returns when it did.
func (r *rig) arrived(id string, times int) (at []time.Time) {
	r.t.Helper()
	r.await(id+" arrives", 5*time.Millisecond, func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		at = r.arrivals[id]
		return len(at) >= times
	})
	return at
}

const ofTheRelay = "FROM pg_stat_activity WHERE datname = current_database() AND backend_type = 'client backend' AND application_name <> '" + ownName + "'"

// backends returns the process IDs of the relay's connections.
func (r *rig) backends() (pids []int) {
	r.t.Helper()
	require.NoError(r.t, r.pool.QueryRow(r.t.Context(), "SELECT coalesce(array_agg(pid), '{}') "+ofTheRelay).Scan(&pids))
	return pids
}

// peakMiB is the most memory that the relay has had resident.
func (r *rig) peakMiB() float64 {
	r.t.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", r.relay.PID()))
	require.NoError(r.t, err)
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	kib, err := strconv.ParseFloat(strings.Fields(rest)[0], 64)
	require.NoError(r.t, err)
	return kib / 1024
}
