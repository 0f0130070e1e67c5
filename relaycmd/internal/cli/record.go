package cli

import (
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/inspect"
	"github.com/evtoutbox/outbox/relaycmd/internal/display"
)

// recordJSON is a stored message as scripts get it.
type recordJSON struct {
	ID           string            `json:"id"`
	Topic        string            `json:"topic"`
	Key          string            `json:"key,omitempty"`
	Headers      map[string]string `json:"headers,omitempty"`
	Priority     int               `json:"priority,omitempty"`
	DeliverAfter time.Time         `json:"deliver_after,omitzero"`

	// These are for a copy. StoredID is set if it differs from ID.
	Subscription string `json:"subscription,omitempty"`
	StoredID     string `json:"stored_id,omitempty"`

	Status      evtoutbox.Status `json:"status"`
	CreatedAt   time.Time        `json:"created_at"`
	Attempts    attemptsJSON     `json:"attempts"`
	Replays     int              `json:"replays,omitempty"`
	RetryAt     time.Time        `json:"retry_at,omitzero"`
	LastError   string           `json:"last_error,omitempty"`
	Reason      evtoutbox.Reason `json:"reason,omitempty"`
	HoldsKey    bool             `json:"holds_key,omitempty"`
	PublishedAt time.Time        `json:"published_at,omitzero"`
	ExpiresAt   time.Time        `json:"expires_at,omitzero"`

	// Only show fills these in.
	Why         *findingJSON  `json:"why,omitempty"`
	WaitsBehind *recordJSON   `json:"waits_behind,omitempty"`
	Paused      bool          `json:"paused,omitempty"`
	Copied      bool          `json:"copied,omitempty"`
	Copies      []*recordJSON `json:"copies,omitempty"`

	display.Payload
}

// stateFields are the fields of a recordJSON that enqueue ignores, so that what list
// and show print can be enqueued again.
var stateFields = []string{
	"status", "created_at", "attempts", "replays", "retry_at", "last_error", "reason",
	"holds_key", "published_at", "expires_at", "why", "waits_behind", "paused", "subscription", "stored_id", "copied", "copies",
}

type attemptsJSON struct {
	Started  int `json:"started"`
	Finished int `json:"finished"`
	Failed   int `json:"failed"`
}

// jsonOf leaves out the payload.
func jsonOf(subscription string, r evtoutbox.Record) *recordJSON {
	object := &recordJSON{
		Subscription: subscription, ID: inspect.MessageID(subscription, r.ID), Topic: r.Topic, Key: r.Key, Headers: r.Headers, Priority: r.Priority, DeliverAfter: jsonTime(r.DeliverAfter),
		Status: r.Status, CreatedAt: jsonTime(r.CreatedAt), Attempts: attemptsJSON(r.Attempts), Replays: r.Replays,
		RetryAt: jsonTime(r.RetryAt), LastError: r.LastError, Reason: r.Reason, HoldsKey: r.HoldsKey,
		PublishedAt: jsonTime(r.PublishedAt), ExpiresAt: jsonTime(r.ExpiresAt),
	}
	if object.ID != r.ID {
		object.StoredID = r.ID
	}
	return object
}

// jsonTime brings a bad row's time within the years that JSON can hold, so that the
// row can still be looked at.
func jsonTime(t time.Time) time.Time {
	t = t.UTC()
	if year := t.Year(); year < 1 || year > 9999 {
		return time.Date(min(max(year, 1), 9999), time.December, 31, 0, 0, 0, 0, time.UTC)
	}
	return t
}

// timeText is in a form that --since and --before take.
func timeText(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format(time.RFC3339)
}

// dueText uses this machine's clock.
func dueText(at time.Time) string {
	if wait := time.Until(at); wait > 0 {
		return "in " + display.Age(wait)
	}
	return "now"
}

// errorWidth is how much of an error a table shows.
const errorWidth = 120
