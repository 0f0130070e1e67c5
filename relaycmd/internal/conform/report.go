package conform

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
)

// SpecVersion is the version of docs/spec.md that the trials follow.
const SpecVersion = "1.3"

type verdict string

const (
	passed       verdict = "passed"
	partial      verdict = "partial"      // What could be seen held, but a main part could not.
	failed       verdict = "failed"       // The command broke the rule.
	unchecked    verdict = "unchecked"    // The rule could not be seen from outside.
	inconclusive verdict = "inconclusive" // The trial went wrong, through no known fault of the command.
)

// finding is the outcome for one rule.
type finding struct {
	Rule    string  `json:"rule"`
	Verdict verdict `json:"verdict"`
	Detail  string  `json:"detail"`
	Seconds float64 `json:"seconds"`

	// Output is the last of what the command printed in a trial that went badly.
	Output []string `json:"output,omitempty"`
}

// combine gives a rule the worst verdict of its trials, with the detail of each that had it.
func combine(rule string, trials []finding) finding {
	worstFirst := []verdict{failed, inconclusive, unchecked, partial, passed}
	whole := slices.MinFunc(trials, func(a, b finding) int {
		return slices.Index(worstFirst, a.Verdict) - slices.Index(worstFirst, b.Verdict)
	})
	var details []string
	for _, f := range trials {
		if whole.Seconds = max(whole.Seconds, f.Seconds); f.Verdict == whole.Verdict {
			details = append(details, f.Detail)
		}
	}
	whole.Rule, whole.Detail = rule, strings.Join(slices.Compact(details), ". Also, ")
	return whole
}

type report struct {
	Spec  string    `json:"spec"`
	Store string    `json:"store"`
	Rules []finding `json:"rules"`

	subject string
}

func (r *report) rulesWith(v verdict) (names []string) {
	for _, f := range r.Rules {
		if f.Verdict == v {
			names = append(names, f.Rule)
		}
	}
	return names
}

// err says why the run is not a success, or is nil.
func (r *report) err() (err error) {
	if names := r.rulesWith(failed); len(names) > 0 {
		err = fmt.Errorf("the %s does not conform: it failed %s", r.subject, strings.Join(names, ", "))
	}
	if names := r.rulesWith(inconclusive); len(names) > 0 {
		err = joinLines(err, fmt.Errorf("there is no verdict on %s; fix the cause, and run those again with --rules", strings.Join(names, ", ")))
	}
	return err
}

func (r *report) writeJSON(w io.Writer) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(r)
}

func (r *report) writeText(w io.Writer) error {
	var text strings.Builder
	for _, f := range r.Rules {
		word := string(f.Verdict)
		if f.Verdict == failed {
			word = strings.ToUpper(word)
		}
		fmt.Fprintf(&text, "%-12s %-12s %s\n", f.Rule, word, f.Detail)
		for _, line := range f.Output {
			fmt.Fprintf(&text, "    | %s\n", line)
		}
	}
	var totals []string
	for _, v := range []verdict{passed, partial, failed, unchecked, inconclusive} {
		if n := len(r.rulesWith(v)); n > 0 {
			totals = append(totals, fmt.Sprintf("%d %s", n, v))
		}
	}
	fmt.Fprintf(&text, "\nSpecification %s on %s: %s.\n", r.Spec, r.Store, strings.Join(totals, ", "))
	_, err := io.WriteString(w, text.String())
	return err
}
