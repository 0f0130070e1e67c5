package schedule

import (
	"encoding/json"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A defect is one change to the scheduler's source, and the check that must catch it.
type defect struct{ file, right, wrong, check string }

var defects = map[string]defect{
	"a key goes on after a failure":                 {"dispatch.go", "if result.Class == Published {", "if true {", "order"},
	"a key goes on past a message that had no room": {"admit.go", `broken[m.Key] = m.Key != ""`, "", "order"},
	"the lease is not checked":                      {"dispatch.go", "now.Sub(q.batch.leasedAt) >= s.config.Lease", "false", "lease"},
	"room is not checked":                           {"route.go", "b.used.bytes += sign * m.Size", "", "memory"},
	"the rate is not kept":                          {"dispatch.go", "!r.rate.AllowN(now, 1)", "false", "limits"},
	"a hard limit is passed":                        {"dispatch.go", "case r.concurrency.atHardLimit():", "case false:", "limits"},
	"hung attempts keep counting":                   {"concurrency.go", "if !a.exempt && !a.began.After(evidence) {", "if false {", "independence"},
	"nothing is claimed past hung":                  {"route.go", "case r.concurrency.stalled:", "case false:", "independence"},
	"probes take only the oldest":                   {"pause.go", "true, newest, r.index", "true, false, r.index", "independence"},
	"nothing is ever paused":                        {"pause.go", "if !f.paused && len(f.down) >= blameThreshold", "if false && len(f.down) >= blameThreshold", "probes"},
	"a pause is never probed":                       {"claims.go", "s.planProbe(r, now)", "", "independence|probes|health"},
	"Retry-After is ignored":                        {"pause.go", "m.Delay = cmp.Or(m.Result.RetryAfter, ", "m.Delay = cmp.Or(0, ", "backoff"},
	"an outage is not reported":                     {"health.go", "f.report(t.hasStopped(f) && ", "f.report(false && ", "health"},
	"a last suspect has company":                    {"suspects.go", "case t.isolating && len(s.batches) == 0:", "case t.isolating:", "poison"},
	"claims ignore a slow link":                     {"store.go", "firstClaimBytes, leastClaimBytes = 1 << 20, 128 << 10", "firstClaimBytes, leastClaimBytes = 8 << 20, 8 << 20", "health|liveness"},
}

func TestSimulationCatchesBrokenSchedulers(t *testing.T) {
	if testing.Short() {
		t.Skip("it compiles the package once for each defect")
	}
	for name, d := range defects {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			source, err := os.ReadFile(d.file)
			require.NoError(t, err)
			require.Equal(t, 1, strings.Count(string(source), d.right), "the scheduler has changed, so the defect must too")
			dir := t.TempDir()
			broken, overlay := filepath.Join(dir, d.file), filepath.Join(dir, "overlay.json")
			require.NoError(t, os.WriteFile(broken, []byte(strings.Replace(string(source), d.right, d.wrong, 1)), 0o600))
			replacements, err := json.Marshal(map[string]any{"Replace": map[string]string{d.file: broken}})
			require.NoError(t, err)
			require.NoError(t, os.WriteFile(overlay, replacements, 0o600))

			output, err := exec.CommandContext(t.Context(), "go", "test", "-vet=off", "-overlay", overlay, "-run", "^TestSimulation$", ".").CombinedOutput()
			require.Error(t, err, "the simulation passed")
			assert.Regexp(t, "but was ("+d.check+"): ", string(output))
		})
	}
}

func TestSchedulerHasNoGoroutineLockClockOrIO(t *testing.T) {
	files, err := filepath.Glob("*.go")
	require.NoError(t, err)
	require.NotEmpty(t, files)
	for _, name := range files {
		if strings.HasSuffix(name, "_test.go") {
			continue
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, nil, 0)
		require.NoError(t, err)
		ast.Inspect(file, func(node ast.Node) bool {
			switch node := node.(type) {
			case *ast.ImportSpec:
				assert.Regexp(t, `^"(cmp|container/heap|errors|fmt|maps|slices|time|golang.org/x/time/rate)"$`, node.Path.Value, name)
			case *ast.GoStmt, *ast.ChanType:
				assert.Fail(t, "concurrency", name)
			case *ast.SelectorExpr: // The rate limiter reads the clock too, in the methods that are not given a time.
				assert.NotRegexp(t, `^(Now|Since|Until|Sleep|Tick|NewTimer|NewTicker|AfterFunc|Allow|Tokens|Reserve|Wait|Print.*|Fprint.*|Scan.*|Fscan.*)$`, node.Sel.Name, name)
			}
			return true
		})
	}
}
