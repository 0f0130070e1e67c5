package compat

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/evtoutbox/outboxtest"
)

// These fixtures hold what an outbox has beside its own messages: subscriptions and their
// queues, a paused pattern, and a relay's record.

const pausedPattern = "mail.*"

var (
	audit   = evtoutbox.Subscription{Name: "audit", Topic: "*"}
	partner = evtoutbox.Subscription{Name: "partner", Topic: "orders.*"}

	// The partner has been sent the first, and has abandoned the second.
	sent   = evtoutbox.Message{ID: "sent", Topic: "orders.paid", Key: "held", Payload: []byte("1")}
	stuck  = evtoutbox.Message{ID: "stuck", Topic: "orders.paid", Key: "held", Payload: []byte("2")}
	behind = evtoutbox.Message{ID: "behind", Topic: "orders.paid", Key: "held", Payload: []byte("3")}
	// Each queue has two copies of this, since it was replayed.
	twice    = evtoutbox.Message{ID: "twice", Topic: "orders.lost", Key: "clé", Payload: []byte{0, 0xff}, Priority: 3, Headers: map[string]string{"a.b": `"é"`}}
	forAudit = evtoutbox.Message{ID: "for-audit", Topic: "logins", Payload: []byte("4")}
	// No queue has these yet.
	uncopied = evtoutbox.Message{ID: "uncopied", Topic: "orders.paid", Key: "held", Payload: []byte("5")}
	welcome  = evtoutbox.Message{ID: "paused", Topic: "mail.welcome", Payload: []byte("6")}

	// savedRelay has every field that is stored.
	savedRelay = evtoutbox.RelayRecord{
		ID: "run-1", Name: "relay-0", Version: "v1.4.0", Started: recordedAt.Add(-time.Hour), Reported: recordedAt, Stopped: true, Error: "it's «closed»", Copies: true,
		Routes: []evtoutbox.RouteRecord{{
			Subscription: partner.Name, Topic: partner.Topic, Rate: 100, Limited: true,
			Published: 5120, Failed: 3, Abandoned: 1, PerSecond: 49.5, LastSuccess: recordedAt.Add(-time.Minute),
		}},
		Outages: []evtoutbox.Outage{{
			Scope: evtoutbox.OutageOfTopic, Subscription: partner.Name, Route: partner.Topic, Topic: "orders.paid", Error: "503", Began: recordedAt.Add(-time.Second),
		}},
	}
)

func TestEverySubscribedOutboxOpensWhole(t *testing.T) {
	t.Parallel()
	for _, product := range products {
		for version := product.subscribes; version <= product.format; version++ {
			file := filepath.Join("testdata", fmt.Sprint("format-", version), product.name+"-subscribed"+product.extension)
			t.Run(fmt.Sprint(product.name, "/", version), func(t *testing.T) {
				t.Parallel()
				if version == product.format {
					recordIfMissing(t, file, product.empty, outbox, func(source database) { playSubscribed(t, source) })
				}
				db, fresh := product.empty(t), product.empty(t)
				db.load(read(t, file))
				b := db.open(outbox, century)
				require.NoError(t, b.Migrate(t.Context()))
				require.NoError(t, b.Check(t.Context()))
				subscribed(t, fresh)
				assert.Equal(t, db.schema(), fresh.schema(), schemaDiffers)
				assert.Equal(t, []evtoutbox.Subscription{audit, partner}, storedSubscriptions(t, db, outbox))
				assertHoldsRelay(t, b)
				assertQueuesDrain(t, b)
			})
		}
	}
}

func storedSubscriptions(t *testing.T, db database, kind string) []evtoutbox.Subscription {
	if kind == inbox {
		return nil
	}
	subs, err := ability[evtoutbox.SubscriptionStore](t, db.open(outbox, century)).Subscriptions(t.Context())
	require.NoError(t, err)
	return subs
}

func ability[T any](t *testing.T, b box) T {
	found, ok := evtoutbox.As[T](b.store)
	require.True(t, ok)
	return found
}

func subscribed(t *testing.T, db database) box {
	b := db.open(outbox, century)
	require.NoError(t, b.Migrate(t.Context()))
	for _, sub := range []evtoutbox.Subscription{audit, partner} {
		require.NoError(t, ability[evtoutbox.SubscriptionStore](t, b).Subscribe(t.Context(), sub))
	}
	return b
}

func playSubscribed(t *testing.T, db database) {
	ctx, b := t.Context(), subscribed(t, db)
	store := ability[evtoutbox.SubscriptionStore](t, b)
	copyOne := func() {
		batch, _, err := store.ClaimToCopy(ctx, evtoutbox.ClaimRequest{Limit: 1, Lease: time.Minute})
		require.NoError(t, err)
		require.Len(t, batch.Messages(), 1)
		require.NoError(t, batch.Ack(ctx, batch.Messages()...))
		require.NoError(t, batch.Close(ctx))
	}
	for _, msg := range []evtoutbox.Message{sent, stuck, behind, twice, forAudit} {
		require.NoError(t, b.put(msg))
		copyOne()
	}
	repair(ctx, t, b, evtoutbox.ActionReplay, twice.ID)
	copyOne()

	queue, err := store.QueueOf(partner.Name)
	require.NoError(t, err)
	batch, err := queue.Claim(ctx, evtoutbox.ClaimRequest{Limit: 2, IDs: []string{sent.ID, stuck.ID}, Lease: time.Minute})
	require.NoError(t, err)
	claimed := batch.Messages()
	require.Len(t, claimed, 2)
	require.NoError(t, batch.Ack(ctx, claimed[0]))
	require.NoError(t, batch.Fail(ctx, evtoutbox.Failure{Message: claimed[1], Error: "too large", Counted: true, Abandon: evtoutbox.ReasonPermanent}))
	require.NoError(t, batch.Close(ctx))

	require.NoError(t, adminOf(t, b).PausePattern(ctx, pausedPattern))
	require.NoError(t, b.put(uncopied))
	require.NoError(t, b.put(welcome))
	record, err := json.Marshal(savedRelay)
	require.NoError(t, err)
	require.NoError(t, ability[evtoutbox.RelayRegistry](t, b).SaveRelay(ctx, savedRelay.ID, record, time.Hour))
}

// assertHoldsRelay goes to the store, since an Admin leaves out a record that is so old.
func assertHoldsRelay(t *testing.T, b box) {
	stored, err := ability[evtoutbox.RelayRegistry](t, b).Relays(t.Context())
	require.NoError(t, err)
	require.Len(t, stored.Relays, 1)
	var record evtoutbox.RelayRecord
	require.NoError(t, json.Unmarshal(stored.Relays[0].Record, &record))
	assert.Equal(t, savedRelay, record)
	assert.WithinDuration(t, recordedAt, time.Now().Add(-stored.Relays[0].Age), time.Hour)
}

func assertQueuesDrain(t *testing.T, b box) {
	ctx, admin := t.Context(), adminOf(t, b)
	_, err := b.Claim(ctx, evtoutbox.ClaimRequest{Limit: 1, Lease: time.Minute})
	require.ErrorIs(t, err, evtoutbox.ErrSetup, "a relay without the subscriptions must be refused")

	drain := func(wantAudit, wantPartner []evtoutbox.Message) {
		var toAudit, toPartner outboxtest.Transport
		relay, err := evtoutbox.NewRelay(b.store, nil, evtoutbox.Config{Logger: quiet, Subscriptions: map[string]evtoutbox.Route{
			audit.Name: {Topic: audit.Topic, Transport: &toAudit}, partner.Name: {Topic: partner.Topic, Transport: &toPartner},
		}})
		require.NoError(t, err)
		outboxtest.Drain(t, relay)
		outboxtest.AssertMessages(t, toAudit.Published(), wantAudit...)
		outboxtest.AssertMessages(t, toPartner.Published(), wantPartner...)
	}
	drain([]evtoutbox.Message{sent, stuck, behind, twice, forAudit, twice, uncopied}, []evtoutbox.Message{twice, twice})

	partners, err := admin.Queue(partner.Name)
	require.NoError(t, err)
	retried, err := partners.Repair(ctx, evtoutbox.RepairRequest{Action: evtoutbox.ActionRetry, Filter: evtoutbox.Filter{ErrorContains: "too large"}})
	require.NoError(t, err)
	require.Equal(t, 1, retried)
	require.NoError(t, admin.ResumePattern(ctx, pausedPattern))
	drain([]evtoutbox.Message{welcome}, []evtoutbox.Message{stuck, behind, uncopied})
}
