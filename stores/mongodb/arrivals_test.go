package mongodb_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/mongodb"
)

// keepUp delivers one message, after which the store's claims read only the arrivals.
func (o *outbox) keepUp() {
	o.tb.Helper()
	o.TrustTheClock()
	o.ExpireTheSurvey()
	o.insert(plain("first", nil))
	batch := o.claim(evtoutbox.ClaimRequest{})
	require.Equal(o.tb, []string{"first"}, idsIn(batch))
	require.NoError(o.tb, batch.Ack(o.tb.Context(), batch.Messages()...))
	o.PostponeTheSurvey()
}

// writtenLongAgo is what a message of a long transaction looks like when that commits.
func writtenLongAgo(fields bson.M) bson.M {
	fields["seq"] = bson.Timestamp{T: uint32(time.Now().Add(-time.Hour).Unix()), I: 1}
	return fields
}

func TestAClaimThatKeepsUpReadsOnlyTheArrivals(t *testing.T) {
	t.Parallel()
	o, later := newOutbox(t, mongodb.Config{}), time.Now().Add(time.Hour)
	o.fill("scheduled", 200, func(int) bson.M { return bson.M{"deliver_after": later} })
	o.fill("retained", 200, func(int) bson.M { return bson.M{"status": "published", "expires_at": later} })
	o.fill("abandoned", 200, func(i int) bson.M {
		return bson.M{"ordering_key": fmt.Sprint(i), "status": "abandoned", "reason": "permanent"}
	})
	o.keepUp()
	o.insert(plain("full", onKey("k")), plain("short", bson.M{"status": omit, "priority": omit, "ordering_key": "other"}),
		plain("null", bson.M{"deliver_after": nil}), plain("blocked", onKey("7")), plain("urgent", bson.M{"priority": 1}))

	claiming := o.profile(func() {
		require.Equal(t, []string{"urgent", "full", "short", "null"}, idsIn(o.claim(evtoutbox.ClaimRequest{})))
	})
	assert.Equal(t, 4, claiming.Commands)
	assert.Less(t, claiming.Keys+claiming.Docs, 80)
	assert.Zero(t, o.number(o.db.Collection("system.profile"), bson.M{"command.hint": "ready"}), "surveys")
}

func TestBetweenSurveysAClaimMissesNothingNew(t *testing.T) {
	t.Parallel()
	o, past := newOutbox(t, mongodb.Config{}), time.Now().Add(-time.Hour)
	for name, fields := range map[string]bson.M{
		"scheduled":       {"deliver_after": past},
		"scheduled short": {"deliver_after": past, "status": omit},
		"retrying":        writtenLongAgo(bson.M{"status": "waiting", "retry_at": past}),
		"shelved":         writtenLongAgo(bson.M{"status": "shelved"}),
	} {
		o.keepUp()
		o.insert(plain(name, fields), plain("new", nil))
		batch := o.claim(evtoutbox.ClaimRequest{})
		require.Equal(t, []string{name, "new"}, idsIn(batch))
		require.NoError(t, batch.Ack(t.Context(), batch.Messages()...))
	}

	o.keepUp()
	require.NoError(t, unmigrated(t, o.db, mongodb.Config{}).SetPaused(t.Context(), "paused", true))
	o.insert(plain("paused", bson.M{"topic": "paused"}), plain("new", nil))
	assert.Equal(t, []string{"new"}, o.drain())
}

func TestOrderedAndExclusiveBetweenSurveys(t *testing.T) {
	t.Parallel()
	o := newOutbox(t, mongodb.Config{})
	o.keepUp()
	o.insert(plain("late head", writtenLongAgo(onKey("k"))), plain("follower", onKey("k")))
	assert.Equal(t, []string{"late head", "follower"}, o.drain())

	o.keepUp()
	o.insert(plain("taken", nil), plain("free", nil))
	require.Equal(t, []string{"taken"}, idsIn(unmigrated(t, o.db, mongodb.Config{}).claim(evtoutbox.ClaimRequest{Limit: 1})))
	assert.Equal(t, []string{"free"}, o.drain())
}

func TestALateCommitIsFoundAmidNewMessages(t *testing.T) {
	t.Parallel()
	o := newOutbox(t, mongodb.Config{})
	wantBoth := func(late string) {
		t.Helper()
		batch := o.claim(evtoutbox.ClaimRequest{})
		require.Equal(t, []string{late, "new"}, idsIn(batch))
		require.NoError(t, batch.Ack(t.Context(), batch.Messages()...))
	}
	o.keepUp()
	o.insert(plain("by the next survey", writtenLongAgo(bson.M{})), plain("new", nil))
	o.ExpireTheSurvey()
	wantBoth("by the next survey")

	ctx, stop := context.WithTimeout(t.Context(), patience)
	defer stop()
	woken, ended := make(chan struct{}, 100), make(chan error, 1)
	go func() { ended <- o.Listen(ctx, func() { woken <- struct{}{} }) }()
	awaitWake := func() {
		t.Helper()
		select {
		case <-woken:
		case err := <-ended:
			require.NoError(t, err)
		}
	}
	awaitWake() // The stream is open.
	o.keepUp()
	awaitWake() // For the first message.
	o.insert(plain("by the change stream", writtenLongAgo(bson.M{})), plain("new", nil))
	awaitWake()
	wantBoth("by the change stream")
}
