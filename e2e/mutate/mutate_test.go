package mutate

import (
	"flag"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/evtoutbox/outbox/internal/testkit"
)

var (
	mutantsFlag = flag.Int("mutants", 0, "run this many mutants of each store, not counting those that the database refuses")
	seedFlag    = flag.Int("seed", 0, "choose another sample")
	onlyFlag    = flag.String("only", "", "run only the mutants whose names match this regular expression")
	casesFlag   = flag.String("cases", "", "run only these of the kit's cases, as -run would pick them: rule/case")
	listFlag    = flag.Bool("names", false, "name the mutants in the sample's order, and run none")
	updateFlag  = flag.Bool("update", false, "write what caught each mutant to "+killersFile)
)

func TestMain(m *testing.M) { testkit.Main(m) }

// A reason in survivors.txt begins with one of these, which that file explains.
var verdict = regexp.MustCompile(`^(unobservable|beyond the kit \((cost|fault|process|foreign row|own API)\)): \S`)

func TestMutants(t *testing.T) {
	if *mutantsFlag == 0 {
		t.Skip("make mutate runs it")
	}
	var mu sync.Mutex
	killers, reasons := readNotes(t, killersFile), readNotes(t, survivorsFile)
	for _, s := range stores {
		trial := &trial{killers: killers.of(s.name), reasons: reasons.of(s.name), tally: map[string]int{}}
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			trial.run(t, s)
			if *updateFlag {
				mu.Lock()
				defer mu.Unlock()
				maps.DeleteFunc(killers, func(subject, _ string) bool { return strings.HasPrefix(subject, s.name+" ") })
				for name, killer := range trial.killers {
					killers[s.name+" "+name] = killer
				}
				killers.write(t, killersFile, "The case that caught each mutant, which is tried first. make mutate TESTFLAGS=-update writes this file.")
			}
		})
	}
}

// trial is the run of one store's mutants.
type trial struct {
	*kit

	killers, reasons map[string]string // By the mutant's name.
	tally            map[string]int
}

func (tr *trial) run(t *testing.T, s store) {
	var mutants []mutant
	tr.kit, mutants = s.build(t)
	isGone := func(name, _ string) bool {
		return !slices.ContainsFunc(mutants, func(m mutant) bool { return m.name == name })
	}
	maps.DeleteFunc(tr.killers, isGone)
	for name, reason := range tr.reasons {
		assert.False(t, isGone(name, reason), "%s explains a mutant that no longer exists: %s", survivorsFile, name)
		assert.Regexp(t, verdict, reason, "the reason for %s", name)
	}
	only := regexp.MustCompile(*onlyFlag)
	sample := slices.DeleteFunc(inSampleOrder(mutants, *seedFlag), func(m mutant) bool { return !only.MatchString(m.name) })
	if *listFlag {
		for _, m := range sample[:min(len(sample), *mutantsFlag)] {
			t.Logf("%-10s %s", m.kind, m.name)
		}
		return
	}

	tr.env = s.server(t)
	tr.runBaseline(t, *casesFlag)
	t.Logf("%d cases pass with no mutant", len(tr.cases))
	counted := 0
	for _, m := range sample {
		if counted < *mutantsFlag && tr.try(t, m) {
			counted++
		}
	}
	summary := []string{fmt.Sprintf("%s: ran %d of %d mutants, with seed %d", s.name, counted, len(mutants), *seedFlag)}
	for _, outcome := range slices.Sorted(maps.Keys(tr.tally)) {
		summary = append(summary, fmt.Sprintf("%4d %s", tr.tally[outcome], outcome))
	}
	t.Log(strings.Join(summary, "\n"))
}

// try runs the kit on a mutant, and reports whether that counts.
func (tr *trial) try(t *testing.T, m mutant) bool {
	var likely []string
	for _, killer := range tr.killers {
		likely = append(likely, caseIn(killer))
	}
	slices.Sort(likely)
	r := tr.firstKill(t, m.name, caseIn(tr.killers[m.name]), slices.Compact(likely))
	reason, explained := tr.reasons[m.name]
	delete(tr.killers, m.name)

	outcome, _, _ := strings.Cut(reason, ":")
	counts := true
	switch {
	case r.failed == "" && !explained:
		outcome = "survived with no reason"
		t.Errorf("add a case to the kit, or a reason to %s, for the survivor %s", survivorsFile, m.name)
	case r.failed == "":
	case refusal.MatchString(r.output):
		outcome, counts = "refused by the database, and not counted", false
	default:
		outcome, tr.killers[m.name] = "caught", r.failed+" "+r.how
	}
	if r.failed != "" && explained {
		t.Errorf("remove from %s the mutant %s, with which %s %s:\n%s", survivorsFile, m.name, r.failed, r.how, r.output)
	}
	tr.tally[outcome]++
	t.Logf("%s, %s\n%s", m.kind, m.name, strings.TrimSpace(outcome+"  "+r.failed+" "+r.how+"\n"+seenIn(r.output)))
	return counts
}

func caseIn(killer string) string {
	name, _, _ := strings.Cut(killer, " ")
	return name
}

var finding = regexp.MustCompile(`(?m)(expected|seen|panic): .{0,160}`)

// seenIn returns the point of a case's report.
func seenIn(output string) string { return strings.Join(finding.FindAllString(output, 2), "\n") }
