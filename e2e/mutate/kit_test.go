package mutate

import (
	"bufio"
	"maps"
	"os"
	"os/exec"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit"
)

const (
	// wholeKit is each store's plain run of RunStoreConformance and RunInboxConformance.
	wholeKit = "^Test(Inbox)?Conformance$"

	// hangTime is how long a run may go without a case starting or ending.
	hangTime = time.Minute

	// repeats is how many runs a case gets to fail again, since a race may need a few.
	repeats = "5"
)

var (
	caseEvent = regexp.MustCompile(`^\x16\s*(?:===|---) (RUN|PASS|SKIP|FAIL):? +(\S+/\S+)(?: \((.*)\))?`)

	// refusal matches a database's answer to a statement that it cannot run at all.
	refusal = regexp.MustCompile(`SQLSTATE (42|0A)|Error \d+ \((42|21)|SQL logic error|\((BadValue|FailedToParse|TypeMismatch|Location\d+)\)|update document must`)
)

// kit is one store's test binary, with the mutants in it.
type kit struct {
	binary, dir, flavor string
	env                 []string

	// cases has those that pass with no mutant, and how long each took.
	cases map[string]time.Duration
}

// result is what one process did, up to its first failure.
type result struct {
	passed map[string]time.Duration

	// failed names the case that failed, or that was running at a crash or a hang.
	failed, how string
	output      string
}

// run runs the cases that match, with the mutant of that name or with none.
func (k *kit) run(t *testing.T, mutant, pattern string, flags ...string) result {
	reader, writer, err := os.Pipe()
	require.NoError(t, err)
	defer reader.Close()
	cmd := exec.Command(k.binary, append(flags, "-test.v=test2json", "-test.run="+pattern)...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = k.dir, writer, writer
	cmd.Env = slices.Concat(os.Environ(), k.env, []string{switchVariable + "=" + mutant, "TMPDIR=" + t.TempDir()})
	process := testkit.Start(t, cmd)
	defer process.Kill()
	require.NoError(t, writer.Close())

	var (
		output  strings.Builder
		running []string
	)
	r := result{passed: map[string]time.Duration{}}
	hang := time.AfterFunc(hangTime, process.Kill)
	lines := bufio.NewScanner(reader)
	lines.Buffer(nil, 1<<26)
	for lines.Scan() {
		event := caseEvent.FindStringSubmatch(lines.Text())
		if event == nil || path.Base(event[2]) == k.flavor {
			output.WriteString(lines.Text() + "\n")
			continue
		}
		hang.Reset(hangTime)
		name := event[2]
		running = slices.DeleteFunc(running, func(other string) bool { return other == name })
		switch event[1] {
		case "RUN":
			running = append(running, name)
		case "PASS":
			r.passed[name], _ = time.ParseDuration(event[3])
		case "FAIL":
			hang.Stop()
			r.failed, r.how, r.output = name, "fails", output.String()
			return r
		}
	}
	hung := !hang.Stop()
	if err := process.Wait(); err != nil {
		require.NotEmpty(t, running, "the kit ended outside any case, with %v:\n%s", err, &output)
		r.failed, r.how, r.output = running[len(running)-1], "crashes", output.String()
		if hung {
			r.failed, r.how = running[0], "hangs"
		}
	}
	return r
}

// exactly is the -run pattern for these cases.
func exactly(cases ...string) string {
	patterns := make([]string, len(cases))
	for i, name := range cases {
		patterns[i] = "^" + strings.ReplaceAll(regexp.QuoteMeta(name), "/", "$/^") + "$"
	}
	return strings.Join(patterns, "|")
}

// runBaseline learns the cases, all of which must pass with no mutant.
func (k *kit) runBaseline(t *testing.T, only string) {
	r := k.run(t, "", path.Join(wholeKit, k.flavor, only))
	require.Empty(t, r.failed, "with no mutant, a case %s:\n%s", r.how, r.output)
	require.NotEmpty(t, r.passed, "no case was run")
	k.cases = r.passed
}

// firstKill runs every case until one catches the mutant: the one that last did, then the
// likely ones, the quick ones and the slow. For a survivor it returns no failure.
func (k *kit) firstKill(t *testing.T, mutant, killer string, likely []string) result {
	left := maps.Clone(k.cases)
	byTime := slices.SortedFunc(maps.Keys(left), func(a, b string) int { return int(left[a] - left[b]) })
	for i, stage := range [][]string{{killer}, likely, byTime[:len(byTime)*9/10], byTime} {
		for {
			stage = slices.DeleteFunc(slices.Clone(stage), func(name string) bool { _, isLeft := left[name]; return !isLeft })
			if len(stage) == 0 {
				break
			}
			count := "1"
			if i == 0 {
				count = repeats
			}
			r := k.run(t, mutant, exactly(stage...), "-test.count="+count)
			if r.failed == "" {
				maps.DeleteFunc(left, func(name string, _ time.Duration) bool { return slices.Contains(stage, name) })
				break
			}
			if again, confirmed := k.confirm(t, mutant, r.failed); confirmed {
				return again
			}
			t.Logf("%s %s, but not when it is run alone, so that does not count:\n%s", r.failed, r.how, r.output)
			maps.DeleteFunc(left, func(name string, _ time.Duration) bool {
				_, passed := r.passed[name]
				return passed || name == r.failed
			})
		}
	}
	return result{}
}

// confirm rules out the machine's load: alone, the case must fail again with the mutant, and
// then pass without it.
func (k *kit) confirm(t *testing.T, mutant, name string) (result, bool) {
	again := k.run(t, mutant, exactly(name), "-test.count="+repeats)
	if again.failed == "" {
		return again, false
	}
	control := k.run(t, "", exactly(name))
	require.Empty(t, control.failed, "with no mutant, the case %s too:\n%s", control.how, control.output)
	return again, true
}
