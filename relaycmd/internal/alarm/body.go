package alarm

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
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

	Subscription string   `json:"subscription,omitempty"`
	Tenants      []string `json:"tenants,omitempty"`
}

// group is the abandoned messages of one topic and reason, with the first one's error.
type group struct {
	Topic  string           `json:"topic"`
	Reason evtoutbox.Reason `json:"reason"`
	Count  int              `json:"count"`
	Error  string           `json:"error"`
	IDs    []string         `json:"ids"`

	Subscription string `json:"subscription,omitempty"`
	Tenant       string `json:"tenant,omitempty"`
}

// tally counts any number of abandoned messages in bounded memory.
type tally struct {
	count  int
	since  time.Time
	groups []*group
}

func (t *tally) add(tenant string, failure evtoutbox.Failure) {
	if t.count++; t.count == 1 {
		t.since = time.Now()
	}
	topic, subscription := evtoutbox.CleanErrorText(failure.Message.Topic), failure.Message.Subscription
	i := slices.IndexFunc(t.groups, func(g *group) bool {
		return g.Topic == topic && g.Reason == failure.Abandon && g.Subscription == subscription && g.Tenant == tenant
	})
	if i < 0 {
		if i = len(t.groups); i == maxGroups {
			return
		}
		t.groups = append(t.groups, &group{Topic: topic, Reason: failure.Abandon, Error: display.Clip(failure.Error, longestError), Subscription: subscription, Tenant: tenant})
	}
	g := t.groups[i]
	if g.Count++; g.Count <= idsPerGroup {
		g.IDs = append(g.IDs, evtoutbox.CleanErrorText(failure.Message.ID))
	}
}

func (t *tally) body(outbox string) body {
	slices.SortStableFunc(t.groups, func(a, b *group) int { return cmp.Compare(b.Count, a.Count) })
	largest := t.groups[0]
	where := largest.Topic
	if largest.Subscription != "" {
		where += " for the subscription " + largest.Subscription
	}
	if largest.Tenant != "" {
		where += " in " + largest.Tenant
	}
	return body{
		Kind: "abandoned", Outbox: outbox, Count: t.count, Groups: t.groups, Since: t.since.UTC(),
		Text: fmt.Sprintf("evtoutbox: %s abandoned %s, %d on the topic %s: %s",
			outbox, display.Count(t.count, "message"), largest.Count, where, display.Clip(largest.Error, longestInText)),
	}
}

func outageBody(outbox string, t Trouble) body {
	b := t.body("outage", outbox, fmt.Sprintf("has been down for %s: %s", display.Age(time.Since(t.Since)), display.Clip(t.Cause, longestInText)))
	b.Error = display.Clip(t.Cause, longestError)
	return b
}

func recoveredBody(outbox string, t Trouble) body {
	return t.body("recovered", outbox, "is no longer failing, after "+display.Age(time.Since(t.Since)))
}

func (t Trouble) body(kind, outbox, news string) body {
	named, who := t.Tenants[:min(len(t.Tenants), maxGroups)], outbox
	if len(named) > 0 {
		who = strings.Join(named, ", ")
	}
	if more := len(t.Tenants) - len(named); more > 0 {
		who += " and " + display.Count(more, "other")
	}
	return body{
		Kind: kind, Outbox: outbox, Part: t.Part, Subscription: t.Subscription, Tenants: named, Count: len(t.Tenants), Since: t.Since.UTC(),
		Text: fmt.Sprintf("evtoutbox: %s: %s %s", who, t.Part, news),
	}
}
