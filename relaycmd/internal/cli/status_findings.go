package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/inspect"
	"github.com/evtoutbox/outbox/relaycmd/internal/display"
)

// This file prints a diagnosis: its findings, and the relays.

const shownRelays = 20

// maskDiagnosis is for standard output, which nothing else masks. A relay in a Go
// program may have recorded an error with a URL's login in it.
func (a *app) maskDiagnosis(d *inspect.Diagnosis) {
	mask := a.connect.Secrets.Text
	d.FleetUnknown = mask(d.FleetUnknown)
	for i := range d.Findings {
		d.Findings[i].Summary = mask(d.Findings[i].Summary)
	}
	for _, relay := range d.Fleet.Live {
		for i := range relay.Outages {
			relay.Outages[i].Error = mask(relay.Outages[i].Error)
		}
	}
}

type findingJSON struct {
	Cause        inspect.Cause `json:"cause"`
	Level        string        `json:"level"`
	Subscription string        `json:"subscription,omitempty"`
	Topic        string        `json:"topic,omitempty"`
	Key          string        `json:"key,omitempty"`
	ID           string        `json:"id,omitempty"`
	Waiting      int           `json:"waiting,omitempty"`
	Since        time.Time     `json:"since,omitzero"`
	Summary      string        `json:"summary"`
	Advice       string        `json:"advice,omitempty"`
	Remedies     []remedy      `json:"remedies"`
}

type remedy struct {
	Purpose string `json:"purpose"`
	Command string `json:"command"`
}

// remedies returns the finding's commands that work from here.
func (c commandLine) remedies(f inspect.Finding) []remedy {
	remedies := []remedy{}
	for _, command := range f.Remedies {
		if c.hasFile || !command.NeedsConfig {
			remedies = append(remedies, remedy{command.Purpose, command.Shell(c.with("--subscription", "").place...)})
		}
	}
	return remedies
}

func findingObject(f inspect.Finding, command commandLine) *findingJSON {
	return &findingJSON{
		Cause: f.Cause, Level: f.Level.String(), Subscription: f.Subscription, Topic: f.Topic, Key: f.Key, ID: f.ID,
		Waiting: f.Waiting, Since: jsonTime(f.Since).Round(time.Millisecond), Summary: f.Summary, Advice: f.Advice, Remedies: command.remedies(f),
	}
}

func (s survey) addDiagnosis(whole object) {
	findings, relays := []*findingJSON{}, []evtoutbox.RelayRecord{}
	for _, f := range s.diagnosis.Findings {
		findings = append(findings, findingObject(f, s.command))
	}
	for _, r := range s.diagnosis.Fleet.Live {
		r.Started, r.Reported, r.Routes = jsonTime(r.Started), jsonTime(r.Reported), append([]evtoutbox.RouteRecord{}, r.Routes...)
		relays = append(relays, r)
	}
	whole["findings"], whole["more_findings"], whole["relays"] = findings, s.diagnosis.More > 0, relays
	if why := s.diagnosis.FleetUnknown; why != "" {
		whole["relays_unknown"] = why
	}
}

// findingText has each command on a line of its own, to be copied whole.
func findingText(f inspect.Finding, command commandLine) string {
	var text strings.Builder
	fmt.Fprintf(&text, "%s %s: %s\n", strings.ToUpper(f.Level.String()), f.Cause, display.Text(f.Summary))
	for _, line := range []string{f.Extent(), f.Advice} {
		if line != "" {
			text.WriteString("  " + line + "\n")
		}
	}
	for _, r := range command.remedies(f) {
		fmt.Fprintf(&text, "  %s:\n    %s\n", r.Purpose, r.Command)
	}
	return text.String()
}

func (s survey) findingsText() string {
	var parts []string
	for _, f := range s.diagnosis.Findings {
		parts = append(parts, findingText(f, s.command))
	}
	if more := s.diagnosis.More; more > 0 {
		parts = append(parts, fmt.Sprintf("And %d more, none of them worse.\n", more))
	}
	if len(parts) == 0 && len(s.diagnosis.Fleet.Live) > 0 {
		return "Nothing is held up.\n"
	}
	return strings.Join(parts, "\n")
}

func (s survey) relaysText() string {
	d := s.diagnosis
	switch {
	case d.FleetUnknown != "":
		return "Cannot tell which relays run: " + display.Text(d.FleetUnknown) + "\n"
	case len(d.Fleet.Live) == 0 && slices.ContainsFunc(d.Findings, func(f inspect.Finding) bool { return f.Cause == inspect.NoRelay }):
		return ""
	case len(d.Fleet.Live) == 0:
		return "No relay is reporting to this store.\n"
	}
	var table display.Table
	table.Row("RELAY", "VERSION", "UP", "REPORTED", "RATE", "LAST SUCCESS", "OUTAGES", "SERVES")
	for _, r := range d.Fleet.Live[:min(len(d.Fleet.Live), shownRelays)] {
		var (
			serves      []string
			rate        float64
			lastSuccess time.Time
		)
		for _, route := range r.Routes {
			serves, rate = append(serves, cmp.Or(route.Subscription, route.Topic)), rate+route.PerSecond
			if route.LastSuccess.After(lastSuccess) {
				lastSuccess = route.LastSuccess
			}
		}
		if r.Copies {
			serves = append(serves, outboxCell)
		}
		table.Row(display.Clip(r.Name, 64), display.Clip(r.Version, 48), display.Age(max(time.Since(r.Started), 1)), agoText(r.Reported),
			inspect.RateText(rate), agoText(lastSuccess), len(r.Outages), display.Clip(strings.Join(serves, ", "), errorWidth))
	}
	if more := len(d.Fleet.Live) - shownRelays; more > 0 {
		return table.String() + fmt.Sprintf("And %d more; see --json --details.\n", more)
	}
	return table.String()
}

func agoText(at time.Time) string {
	if at.IsZero() {
		return "none"
	}
	return display.Age(max(time.Since(at), 1)) + " ago"
}

// tooFewRelays returns "" if enough relays run. Records that cannot be read count as too few.
func tooFewRelays(d inspect.Diagnosis, least int) string {
	switch live := len(d.Fleet.Live); {
	case live >= least:
		return ""
	case d.FleetUnknown != "":
		return "--min-relays cannot be checked: " + d.FleetUnknown
	default:
		return fmt.Sprintf("%s reporting, and --min-relays is %d", display.Count(live, "relay"), least)
	}
}
