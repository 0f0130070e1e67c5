package inspect

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// Cause names a reason for which messages wait. Scripts read these names.
type Cause string

// The causes.
const (
	ReadOnly        Cause = "read-only"
	StoreOutage     Cause = "store-outage"
	CrashLoop       Cause = "crash-loop"
	NoRelay         Cause = "no-relay"
	NotCopied       Cause = "not-copied"
	Unserved        Cause = "unserved"
	DestinationDown Cause = "destination-down"
	NoRoute         Cause = "no-route"
	KeyBlocked      Cause = "blocked-key"
	Abandoned       Cause = "abandoned"
	Suspect         Cause = "suspect"
	Retrying        Cause = "retrying"
	Paused          Cause = "paused"
	RateLimited     Cause = "rate-limited"
	Behind          Cause = "behind"
	CannotTell      Cause = "cannot-tell"

	// Only [Why] gives these, since nothing is wrong.
	Scheduled Cause = "scheduled"
	InFlight  Cause = "in-flight"
	Queued    Cause = "queued"
)

// widestFirst orders the causes by how much they stop.
var widestFirst = []Cause{
	ReadOnly, StoreOutage, CrashLoop, NoRelay, NotCopied, Unserved, DestinationDown, NoRoute, KeyBlocked,
	Abandoned, Suspect, Retrying, Paused, RateLimited, Behind, CannotTell, Scheduled, InFlight, Queued,
}

// Level says how much a finding matters. The zero value is that of an outbox with none.
type Level int

// The levels.
const (
	Note     Level = iota + 1 // Nothing is wrong.
	Warning                   // Messages are late or held on purpose, or soon will be.
	Critical                  // Messages will not go until someone acts.
)

func (l Level) String() string { return [...]string{"ok", "note", "warning", "critical"}[l] }

// Finding is one cause, with all that it holds up.
type Finding struct {
	Cause Cause
	Level Level

	// Each of these is set if the finding is about only one. They are as stored, so escape them.
	// ID is the message to act on, such as the first on a blocked key.
	Subscription, Topic, Key, ID string

	// Waiting is the number of messages held up, and Oldest the longest wait among them.
	// With Roughly the number is an estimate, and with AtLeast a lower bound.
	Waiting          int
	Roughly, AtLeast bool
	Oldest           time.Duration

	// Since is when the trouble began, or else the longest wait. It is zero if neither is known.
	Since time.Time

	// Summary says what is wrong, and Advice what to do. Each is one line of plain text.
	Summary, Advice string

	Remedies []Command
}

// Extent is as in "12 messages wait, the oldest for 3m0s.", or empty if none does.
func (f Finding) Extent() string {
	switch {
	case f.Waiting == 0:
		return ""
	case f.AtLeast:
		return fmt.Sprintf("At least %d wait, the oldest for %s.", f.Waiting, span(f.Oldest))
	case f.Roughly:
		return fmt.Sprintf("About %d messages wait, the oldest for %s.", f.Waiting, span(f.Oldest))
	case f.Waiting == 1:
		return fmt.Sprintf("1 message has waited for %s.", span(f.Oldest))
	}
	return fmt.Sprintf("%d messages wait, the oldest for %s.", f.Waiting, span(f.Oldest))
}

// holdsUp adds messages to those that the finding accounts for.
func (f *Finding) holdsUp(counts evtoutbox.Counts) {
	f.Waiting += Backlog(counts)
	f.Roughly = f.Roughly || counts.Estimated
	f.Oldest = max(f.Oldest, counts.OldestUndelivered)
}

// CompareFindings puts the worst first.
func CompareFindings(a, b Finding) int {
	return cmp.Or(
		cmp.Compare(b.Level, a.Level),
		cmp.Compare(slices.Index(widestFirst, a.Cause), slices.Index(widestFirst, b.Cause)),
		cmp.Compare(b.Oldest, a.Oldest),
		cmp.Compare(b.Waiting, a.Waiting))
}

func span(d time.Duration) string { return max(d, time.Second).Round(time.Second).String() }

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return strconv.Itoa(n) + " " + noun
}

// RateText is as in "2.5/s".
func RateText(rate float64) string {
	if rate >= 100 {
		return fmt.Sprintf("%.0f/s", min(rate, 1e9))
	}
	return fmt.Sprintf("%.3g/s", rate)
}

// clip makes one short line of what another process wrote.
func clip(text string, most int) string {
	runes := []rune(evtoutbox.CleanErrorText(text))
	if len(runes) > most {
		return string(runes[:most-1]) + "…"
	}
	return string(runes)
}

func quoted(name string) string { return `"` + clip(name, 100) + `"` }

// because ends a sentence, with an error if there is one.
func because(errorText string) string {
	if errorText == "" {
		return "."
	}
	return ": " + strings.TrimRight(clip(errorText, 500), ". ") + "."
}

// named is as in `the topic "a"` and `the topics "a", "b", "c" and 2 more`.
func named(noun string, names []string) string {
	const most = 3
	var shown []string
	for _, name := range names[:min(len(names), most)] {
		shown = append(shown, quoted(name))
	}
	if len(names) > most {
		shown = append(shown, fmt.Sprint(len(names)-most, " more"))
	}
	if last := len(shown) - 1; last > 0 {
		return "the " + noun + "s " + strings.Join(shown[:last], ", ") + " and " + shown[last]
	}
	return "the " + noun + " " + strings.Join(shown, "")
}

// only returns the name if there is just one.
func only(names []string) string {
	if len(names) == 1 {
		return names[0]
	}
	return ""
}
