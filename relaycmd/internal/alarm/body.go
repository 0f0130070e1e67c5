package alarm

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/relaycmd/internal/display"
)

const (
	maxGroups     = 10
	idsPerGroup   = 5
	longestError  = 500
	longestInText = 200
)

// body is an alarm's payload. Text is the field that chat services' webhooks show.
type body struct {
	Kind   string `json:"kind"`
	Outbox string `json:"outbox"`
	Text   string `json:"text"`

	Count  int      `json:"count,omitempty"`
	Groups []*group `json:"groups,omitempty"`

	Part  string    `json:"part,omitempty"`
	Error string    `json:"error,omitempty"`
	Since time.Time `json:"since"`
}

// group is the abandoned messages of one topic and reason, with the first one's error.
type group struct {
	Topic  string           `json:"topic"`
	Reason evtoutbox.Reason `json:"reason"`
	Count  int              `json:"count"`
	Error  string           `json:"error"`
	IDs    []string         `json:"ids"`
}

// tally counts any number of abandoned messages in bounded memory.
type tally struct {
	count  int
	since  time.Time
	groups []*group
}

func (t *tally) add(failure evtoutbox.Failure) {
	if t.count++; t.count == 1 {
		t.since = time.Now()
	}
	topic := evtoutbox.CleanErrorText(failure.Message.Topic)
	i := slices.IndexFunc(t.groups, func(g *group) bool { return g.Topic == topic && g.Reason == failure.Abandon })
	if i < 0 {
		if i = len(t.groups); i == maxGroups {
			return
		}
		t.groups = append(t.groups, &group{Topic: topic, Reason: failure.Abandon, Error: display.Clip(failure.Error, longestError)})
	}
	g := t.groups[i]
	if g.Count++; g.Count <= idsPerGroup {
		g.IDs = append(g.IDs, evtoutbox.CleanErrorText(failure.Message.ID))
	}
}

func (t *tally) body(outbox string) body {
	slices.SortStableFunc(t.groups, func(a, b *group) int { return cmp.Compare(b.Count, a.Count) })
	largest := t.groups[0]
	return body{
		Kind: "abandoned", Outbox: outbox, Count: t.count, Groups: t.groups, Since: t.since.UTC(),
		Text: fmt.Sprintf("evtoutbox: %s abandoned %s, %d on the topic %s: %s",
			outbox, display.Count(t.count, "message"), largest.Count, largest.Topic, display.Clip(largest.Error, longestInText)),
	}
}

func outageBody(outbox, part, cause string, since time.Time) body {
	return body{
		Kind: "outage", Outbox: outbox, Part: part, Error: display.Clip(cause, longestError), Since: since.UTC(),
		Text: fmt.Sprintf("evtoutbox: %s: %s has been down for %s: %s", outbox, part, display.Age(time.Since(since)), display.Clip(cause, longestInText)),
	}
}

func recoveredBody(outbox, part string, since time.Time) body {
	return body{
		Kind: "recovered", Outbox: outbox, Part: part, Since: since.UTC(),
		Text: fmt.Sprintf("evtoutbox: %s: %s is no longer failing, after %s", outbox, part, display.Age(time.Since(since))),
	}
}
