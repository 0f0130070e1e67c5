package compat

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
)

const (
	century = 100 * 365 * 24 * time.Hour

	// crowd is enough messages for every store to park or shelve them.
	crowd = 20

	pausedTopic = "mail"

	// foreign begins the IDs of messages that an outbox gets by a plain insert, as from
	// another language, and that no claim has met.
	foreign = "foreign-"
)

// recordedAt is when every fixture seems to have been made, so that its lease has run
// out by any machine's clock.
var recordedAt = time.Date(2025, time.January, 1, 0, 0, 0, 0, time.UTC)

// scene is what each fixture holds, in the order of writing. It is the test's own
// statement of what the stored rows mean, and changes only with a new format.
func scene() (records []evtoutbox.Record) {
	add := func(id, key string, r evtoutbox.Record) {
		r.ID, r.Key, r.CreatedAt = id, key, recordedAt
		if r.Topic == "" {
			r.Topic = "orders"
		}
		if r.Payload == nil {
			r.Payload = []byte("body of " + id)
		}
		if r.Status == "" {
			r.Status = evtoutbox.StatusPending
		}
		records = append(records, r)
	}
	type (
		record  = evtoutbox.Record
		message = evtoutbox.Message
	)
	once, failedOnce := evtoutbox.Attempts{Started: 1, Finished: 1}, evtoutbox.Attempts{Started: 1, Finished: 1, Failed: 1}

	add("retained", "", record{Status: evtoutbox.StatusPublished, Attempts: once, PublishedAt: recordedAt, ExpiresAt: recordedAt.Add(century)})
	add("expired", "", record{Status: evtoutbox.StatusPublished, Attempts: once, PublishedAt: recordedAt, ExpiresAt: recordedAt})
	add("replayed", "", record{Replays: 1})
	add("suspect", "crash", record{Attempts: evtoutbox.Attempts{Started: 2}})
	add("behind-suspect", "crash", record{})
	add("retrying", "retry", record{Status: evtoutbox.StatusRetrying, Attempts: failedOnce, LastError: "timed out", RetryAt: recordedAt.Add(century)})
	add("behind-retry", "retry", record{})
	add("retry-due", "", record{Status: evtoutbox.StatusRetrying, Attempts: once, LastError: "broker down", RetryAt: recordedAt})
	add("skipped", "freed", record{Status: evtoutbox.StatusAbandoned, Attempts: failedOnce, LastError: "too large", Reason: evtoutbox.ReasonPermanent})
	add("behind-skipped", "freed", record{})
	add("abandoned", "held", record{
		Status: evtoutbox.StatusAbandoned, Attempts: failedOnce, LastError: "it's «broken»", Reason: evtoutbox.ReasonExhausted, HoldsKey: true,
	})
	for i := range crowd {
		add(fmt.Sprint("parked-", i), "held", record{Message: message{Priority: i % 2}})
	}
	for i := range crowd {
		add(fmt.Sprint("shelved-", i), "", record{Message: message{Topic: pausedTopic}})
	}
	add("claimed-0", "open", record{Status: evtoutbox.StatusProcessing, Attempts: evtoutbox.Attempts{Started: 1}})
	add("claimed-1", "open", record{Status: evtoutbox.StatusProcessing, Attempts: evtoutbox.Attempts{Started: 1}})
	add("behind-claim", "open", record{Message: message{Priority: 9}})
	add("scheduled", "held", record{Status: evtoutbox.StatusScheduled, Message: message{DeliverAfter: time.Date(2200, 1, 2, 3, 4, 5, 6e6, time.UTC)}})
	add("come-due", "held", record{Message: message{DeliverAfter: time.Date(2020, 1, 2, 3, 4, 5, 6e6, time.UTC)}})
	add("empty", "", record{Message: message{Payload: []byte{}}})
	add("full", "clé", record{Message: message{
		Payload: []byte{0, 0xff, '\'', '\\', '\n'}, Priority: -7, Headers: map[string]string{"Content-Type": "image/png", "a.b": `"é" \`},
	}})
	add(foreign+"due", "other", record{})
	add(foreign+"later", "other", record{Status: evtoutbox.StatusScheduled, Message: message{DeliverAfter: time.Date(2200, 1, 1, 0, 0, 0, 0, time.UTC)}})
	return records
}

// conflicting is what an inbox's fixture has set aside, since its ID is taken.
var conflicting = evtoutbox.Message{ID: "full", Topic: "refunds", Payload: []byte("another")}

func inScene(id string) evtoutbox.Record {
	all := scene()
	return all[slices.IndexFunc(all, func(r evtoutbox.Record) bool { return r.ID == id })]
}

// play brings an empty store into the scene's state, through the public API.
func play(t *testing.T, db database, kind string) {
	ctx, b := t.Context(), db.open(kind, century)
	require.NoError(t, b.Migrate(ctx))
	all := scene()
	split := slices.IndexFunc(all, func(r evtoutbox.Record) bool { return strings.HasPrefix(r.ID, foreign) })
	for _, r := range all[:split] {
		require.NoError(t, b.put(r.Message))
	}
	claim := func(store evtoutbox.Store, lease time.Duration, ids ...string) evtoutbox.Batch {
		batch, err := store.Claim(ctx, evtoutbox.ClaimRequest{Limit: len(ids), IDs: ids, Lease: lease})
		require.NoError(t, err)
		require.Len(t, batch.Messages(), len(ids), ids)
		return batch
	}
	ack := func(store evtoutbox.Store, id string) {
		batch := claim(store, time.Minute, id)
		require.NoError(t, batch.Ack(ctx, batch.Messages()...))
		require.NoError(t, batch.Close(ctx))
	}
	fail := func(id string) {
		want, batch := inScene(id), claim(b.store, time.Minute, id)
		require.NoError(t, batch.Fail(ctx, evtoutbox.Failure{
			Message: batch.Messages()[0], Error: want.LastError, Delay: max(want.RetryAt.Sub(recordedAt), time.Millisecond),
			Counted: want.Attempts.Failed > 0, Abandon: want.Reason, FreesKey: !want.HoldsKey,
		}))
		require.NoError(t, batch.Close(ctx))
	}

	for range 2 {
		claim(b.store, time.Millisecond, "suspect")
		require.Eventually(t, func() bool {
			freed, err := b.RecoverStuck(ctx)
			return err == nil && freed > 0
		}, patience, 5*time.Millisecond)
	}
	ack(b.store, "retained")
	ack(b.store, "replayed")
	repair(ctx, t, b, evtoutbox.ActionReplay, "replayed")
	fail("retrying")
	fail("skipped")
	fail("abandoned")
	require.NoError(t, adminOf(t, b).Pause(ctx, pausedTopic))

	// The blocked and the paused that a claim meets are moved aside, by it or by the upkeep after it.
	batch, err := b.Claim(ctx, evtoutbox.ClaimRequest{Limit: 100})
	require.NoError(t, err)
	require.NoError(t, batch.Close(ctx))
	for range 2 {
		_, err = b.RecoverStuck(ctx)
		require.NoError(t, err)
	}

	fail("retry-due")
	claim(b.store, time.Minute, "claimed-0", "claimed-1")

	put := db.insert
	if kind == inbox {
		put = b.put
	}
	for _, r := range all[split:] {
		require.NoError(t, put(r.Message))
	}
	if kind == inbox {
		require.NoError(t, b.put(conflicting))
		_, err := b.markSeen("seen")
		require.NoError(t, err)
	}
	ack(db.open(kind, time.Millisecond).store, "expired") // Last, since marking an ID may purge.
}

func adminOf(t *testing.T, b box) *evtoutbox.Admin {
	admin, err := evtoutbox.NewAdmin(b.store, evtoutbox.AdminConfig{Logger: quiet})
	require.NoError(t, err)
	return admin
}

func repair(ctx context.Context, t *testing.T, b box, action evtoutbox.Action, ids ...string) {
	done, err := adminOf(t, b).Repair(ctx, evtoutbox.RepairRequest{Action: action, Filter: evtoutbox.Filter{IDs: ids}})
	require.NoError(t, err)
	require.Equal(t, len(ids), done)
}
