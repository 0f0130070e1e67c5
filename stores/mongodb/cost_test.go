package mongodb_test

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/mongodb"
)

// cost is what the server's profiler saw.
type cost struct{ Commands, Keys, Docs, Writes, ReplyBytes int }

func (o *outbox) profile(work func()) (total cost) {
	o.tb.Helper()
	ctx, log := o.tb.Context(), o.db.Collection("system.profile")
	require.NoError(o.tb, log.Drop(ctx))
	require.NoError(o.tb, o.db.RunCommand(ctx, bson.M{"profile": 2}).Err())
	work()
	require.NoError(o.tb, o.db.RunCommand(ctx, bson.M{"profile": 0}).Err())
	cursor, err := log.Find(ctx, bson.M{"command.profile": nil})
	require.NoError(o.tb, err)
	var entries []struct {
		Op, NS, PlanSummary                   string
		KeysExamined, DocsExamined, NModified int
		ResponseLength                        int
	}
	require.NoError(o.tb, cursor.All(ctx, &entries))
	require.NotEmpty(o.tb, entries)
	for _, e := range entries {
		assert.NotContains(o.tb, e.PlanSummary, "COLLSCAN")
		total.Commands++
		total.Keys += e.KeysExamined
		total.Docs += e.DocsExamined
		total.ReplyBytes += e.ResponseLength
		if e.NS == o.db.Name()+"."+o.messages.Name() {
			total.Writes += e.NModified
		}
	}
	return total
}

func TestIndependentOfTheBacklog(t *testing.T) {
	t.Parallel()
	const backlog, bound = 5_000, 4_000
	skipDead := evtoutbox.ClaimRequest{SkipTopics: []string{"dead"}}
	failHeads := func(o *outbox, keys int) {
		heads := o.claim(evtoutbox.ClaimRequest{Limit: keys})
		require.Len(o.tb, heads.Messages(), keys)
		var failures []evtoutbox.Failure
		for _, msg := range heads.Messages() {
			failures = append(failures, evtoutbox.Failure{Message: msg, Delay: time.Hour})
		}
		require.NoError(o.tb, heads.Fail(o.tb.Context(), failures...))
	}
	for name, build := range map[string]func(*outbox){
		"blocked": func(o *outbox) {
			o.fill("m", backlog, func(i int) bson.M { return onKey(fmt.Sprint("key-", i%40)) })
			failHeads(o, 40)
		},
		"blocked on many keys": func(o *outbox) {
			o.fill("head", backlog/2, func(i int) bson.M {
				return bson.M{"ordering_key": fmt.Sprint(i), "status": "abandoned", "reason": "permanent"}
			})
			o.fill("m", backlog/2, func(i int) bson.M { return bson.M{"ordering_key": fmt.Sprint(i), "status": "parked"} })
		},
		"retrying": func(o *outbox) {
			o.fill("m", backlog, func(int) bson.M { return bson.M{"status": "waiting", "retry_at": time.Now().Add(time.Hour)} })
		},
		"scheduled": func(o *outbox) {
			o.fill("m", backlog, func(int) bson.M { return bson.M{"deliver_after": time.Now().Add(time.Hour)} })
		},
		"on skipped and paused topics": func(o *outbox) {
			o.fill("m", backlog, func(i int) bson.M { return bson.M{"topic": []string{"dead", "paused"}[i%2]} })
			require.NoError(o.tb, o.SetPaused(o.tb.Context(), "paused", true))
		},
		"retained": func(o *outbox) {
			o.fill("m", backlog, func(int) bson.M { return bson.M{"status": "published", "expires_at": time.Now().Add(time.Hour)} })
			o.insert(plain("expired", bson.M{"status": "published", "expires_at": time.Now().Add(-time.Hour)}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			o := newOutbox(t, mongodb.Config{})
			build(o)
			o.setAside(skipDead)

			idle := o.profile(func() { require.Empty(t, o.claim(skipDead).Messages()) })
			assert.Equal(t, 1, idle.Commands, "an idle claim")
			assert.Less(t, idle.Keys+idle.Docs, 50, "an idle claim")

			// Newcomers to the blocked keys make a claim look into their long lines.
			if name == "blocked" {
				o.fill("late", 10, func(i int) bson.M { return onKey(fmt.Sprint("key-", i)) })
			}
			o.insert(plain("free", onKey("other")), plain("due", bson.M{"deliver_after": time.Now().Add(-time.Hour)}))
			busy := o.profile(func() {
				batch := o.claim(skipDead)
				require.Equal(t, []string{"free", "due"}, idsIn(batch))
				require.NoError(t, batch.Ack(t.Context(), batch.Messages()...))
				require.Empty(t, o.claim(evtoutbox.ClaimRequest{Suspect: true}).Messages())
				require.Empty(t, o.claim(evtoutbox.ClaimRequest{IDs: []string{"m004999"}, SkipTopics: skipDead.SkipTopics}).Messages())
				require.Zero(t, o.recoverStuck())
				purged, err := o.Purge(t.Context(), backlog)
				require.NoError(t, err)
				require.Equal(t, name == "retained", purged == 1)
			})
			readAhead := 0
			if name == "blocked on many keys" && o.isMongoDB7() {
				readAhead = backlog / 2 // It reads the first entry of every parked key, whatever the sweep's limit.
			}
			assert.Less(t, busy.Keys+busy.Docs, bound+readAhead, "a claim of each kind, an ack, a recovery and a purge")
		})
	}
}

func (o *outbox) isMongoDB7() bool {
	info, err := o.db.RunCommand(o.tb.Context(), bson.M{"buildInfo": 1}).Raw()
	require.NoError(o.tb, err)
	return strings.HasPrefix(info.Lookup("version").StringValue(), "7.")
}

func TestTheCheckForAMoveReadsNoBacklog(t *testing.T) {
	t.Parallel()
	o := newOutbox(t, mongodb.Config{})
	o.fill("m", 2000, func(int) bson.M { return nil })
	first := o.profile(func() { require.Len(t, o.claim(evtoutbox.ClaimRequest{Limit: 1}).Messages(), 1) })
	assert.Less(t, first.Keys+first.Docs, 500)
}

func TestBusyKeysAreNotParked(t *testing.T) {
	o := newOutbox(t, mongodb.Config{})
	o.fill("m", 3000, func(i int) bson.M { return onKey(fmt.Sprint("key-", i%1000)) })
	o.TrustTheClock()
	taking := o.profile(func() {
		for range 2 {
			require.Len(t, o.claim(evtoutbox.ClaimRequest{Limit: 500}).Messages(), 500)
		}
	})
	assert.Equal(t, 2*5, taking.Commands)
	assert.Zero(t, taking.Writes, "a claim leaves its messages alone")

	// However slow this machine is, the claims stay fresh.
	o.dateClaims(time.Now().Add(time.Hour))
	blocked := o.profile(func() { require.Empty(t, o.claim(evtoutbox.ClaimRequest{Limit: 500}).Messages()) })
	assert.Equal(t, 3, blocked.Commands)
	assert.Zero(t, blocked.Writes)
}

func TestARelayThatKeepsUpClaimsInFourCommands(t *testing.T) {
	t.Parallel()
	o := newOutbox(t, mongodb.Config{})
	o.TrustTheClock()
	o.insert(plain("in flight", onKey("k")), plain("behind it", onKey("k")), plain("new", onKey("other")), plain("named", onKey("third")))
	require.Equal(t, []string{"in flight"}, idsIn(o.claim(evtoutbox.ClaimRequest{Limit: 1})))

	named := o.profile(func() {
		require.Equal(t, []string{"named"}, idsIn(o.claim(evtoutbox.ClaimRequest{IDs: []string{"named"}})))
	})
	assert.Equal(t, 5, named.Commands, "a claim by ID reads its messages first")
	ordinary := o.profile(func() { require.Equal(t, []string{"new"}, idsIn(o.claim(evtoutbox.ClaimRequest{}))) })
	assert.Equal(t, 4, ordinary.Commands)
}

func TestExclusiveReadsOnlyItsByteBudget(t *testing.T) {
	const size = 100 << 10
	o := newOutbox(t, mongodb.Config{})
	o.fill("m", 50, func(int) bson.M { return bson.M{"payload": make([]byte, size)} })
	claiming := o.profile(func() {
		require.Len(t, o.claim(evtoutbox.ClaimRequest{MaxBytes: 3*size + size/2}).Messages(), 3)
	})
	assert.Less(t, claiming.ReplyBytes, 4*size)
}

func liveBytes() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // The second empties the driver's pools.
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestIndependentOfASlowMessagesBatchMates(t *testing.T) {
	const size, count = 256 << 10, 40
	o := newOutbox(t, mongodb.Config{})
	o.fill("m", count, func(i int) bson.M {
		return bson.M{"payload": make([]byte, size), "ordering_key": fmt.Sprint(i), "headers": headers("a", "b")}
	})
	before := liveBytes()
	batch := o.claim(evtoutbox.ClaimRequest{})
	msgs := batch.Messages()
	require.Greater(t, liveBytes()-before, count*size/2)

	slow := msgs[0]
	for i := range msgs {
		msgs[i].Payload, msgs[i].Headers = nil, nil
	}
	assert.Less(t, liveBytes()-before, count*size/4)
	require.NoError(t, batch.Ack(t.Context(), slow))
	assert.Len(t, slow.Payload, size)
}
