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

var (
	deadRoute  = evtoutbox.TopicPattern{Pattern: "*.dead"}
	besideDead = evtoutbox.ClaimRequest{Limit: 500, SkipPatterns: []evtoutbox.TopicPattern{deadRoute}}
)

// fillDead inserts a backlog on the dead route, written an hour ago. With no keys it has none.
func (o *outbox) fillDead(count, topics, keys int) {
	written := uint32(time.Now().Add(-time.Hour).Unix()) //nolint:gosec // It fits until 2106.
	o.fill("m", count, func(i int) bson.M {
		fields := bson.M{"topic": fmt.Sprint(i%topics, ".dead"), "seq": bson.Timestamp{T: written, I: uint32(i + 1)}} //nolint:gosec // It is small.
		if keys > 0 {
			fields["ordering_key"] = fmt.Sprint("key-", i%keys)
		}
		return fields
	})
}

// probe takes the turns that a relay's probes do, and fails what they take.
func (o *outbox) probe() (failed int) {
	for _, req := range []evtoutbox.ClaimRequest{{Newest: true}, {}, {SkipTopics: []string{"0.dead"}}} {
		req.Limit, req.Only = 1, &deadRoute
		batch := o.claim(req)
		for _, msg := range batch.Messages() {
			require.NoError(o.tb, batch.Fail(o.tb.Context(), evtoutbox.Failure{Message: msg, Delay: time.Hour}))
			failed++
		}
	}
	return failed
}

// deliverHealthy takes a new message from its insert to its ack.
func (o *outbox) deliverHealthy(req evtoutbox.ClaimRequest) {
	o.insert(plain("healthy", onKey("healthy")))
	batch := o.claim(req)
	require.Equal(o.tb, []string{"healthy"}, idsIn(batch))
	require.NoError(o.tb, batch.Ack(o.tb.Context(), batch.Messages()...))
}

func TestOutageCostsNextToNothing(t *testing.T) {
	t.Parallel()
	const backlog = 3000
	for _, c := range []struct {
		topics, keys int
		inShort      bool
	}{{20, 0, false}, {20, 1, true}, {20, 20, false}, {20, backlog, false}, {backlog / 2, 0, true}, {backlog / 2, 20, false}} {
		t.Run(fmt.Sprintf("%d topics and %d keys", c.topics, c.keys), func(t *testing.T) {
			if testing.Short() && !c.inShort {
				t.Skip("make test-full runs this")
			}
			o := newOutbox(t, mongodb.Config{})
			o.TrustTheClock()
			clean := o.profile(func() { o.deliverHealthy(besideDead) })
			o.fillDead(backlog, c.topics, c.keys)
			failed := 0
			wantCheapProbes := func(when string) {
				failed += o.probe() + o.probe()
				o.KeepBookmarks()
				var took int
				probes := o.profile(func() { took = o.probe() })
				failed += took
				assert.Equal(t, took, probes.Writes, when)
				// The probe for the newest reads 2,000, and none of the others many.
				assert.Less(t, probes.Docs, 2000+backlog/2, when)
			}
			wantCheapProbes("while no other claims run")

			shelving := o.profile(func() { o.setAside(besideDead) })
			assert.LessOrEqual(t, shelving.Writes, backlog)
			wantCheapProbes("from the shelf")
			beside := o.profile(func() { o.deliverHealthy(besideDead) })
			assert.Zero(t, beside.Writes)
			assert.Equal(t, clean.Commands, beside.Commands)
			assert.Less(t, beside.Keys+beside.Docs, clean.Keys+clean.Docs+4*crowd)

			if c.keys == 0 || c.keys == backlog { // Other keys wait for their failed heads.
				var ids []string
				back := o.profile(func() { ids = o.drain() })
				assert.Len(t, ids, backlog-failed)
				assert.IsIncreasing(t, ids[:backlog/2])
				assert.Zero(t, back.Writes, "nothing is moved back")
			}
		})
	}
}

func TestIndependentOfABacklogMetForTheFirstTime(t *testing.T) {
	t.Parallel()
	const backlog = 3000
	for name, req := range map[string]evtoutbox.ClaimRequest{"skipped": besideDead, "blocked": {Limit: 500}} {
		t.Run(name, func(t *testing.T) {
			o := newOutbox(t, mongodb.Config{})
			o.fillDead(backlog, 20, 100)
			if name == "blocked" {
				_, err := o.messages.UpdateMany(t.Context(), bson.M{"_id": bson.M{"$lt": "m000100"}},
					bson.M{"$set": bson.M{"status": "abandoned", "outcome": "abandoned", "reason": "permanent"}})
				require.NoError(t, err)
			}
			first := o.profile(func() { o.deliverHealthy(req) })
			assert.Zero(t, first.Writes)
			assert.Less(t, first.Docs, backlog*3/2, "it is read once")

			o.KeepBookmarks()
			next := o.profile(func() { o.deliverHealthy(req) })
			assert.Zero(t, next.Writes)
			assert.Less(t, next.Docs, backlog/2, "it is not read again") // The profiler counts the window of 500 twice.

			// A message that comes due in the middle of it is not passed over.
			o.insert(plain("retry", bson.M{"status": "waiting", "retry_at": time.Now().Add(-time.Hour), "seq": bson.Timestamp{
				T: uint32(o.record("m001500").CreatedAt.Unix()), I: backlog + 1, //nolint:gosec // It fits until 2106.
			}}))
			assert.Equal(t, []string{"retry"}, idsIn(o.claim(req)))

			// A new process whose time is too short to read it all still finds what is behind it.
			o.insert(plain("last", nil))
			hurried := o.profile(func() {
				ids, err := unmigrated(t, o.db, mongodb.Config{}).FindWithNoTimeToSpare(t.Context(), req)
				require.NoError(t, err)
				assert.Equal(t, []string{"last"}, ids)
			})
			assert.Less(t, hurried.Commands, 12)
		})
	}
}

func TestIsolatedSuspectsAreNotMoved(t *testing.T) {
	t.Parallel()
	o := newOutbox(t, mongodb.Config{})
	o.fill("m", 600, func(i int) bson.M {
		return bson.M{"ordering_key": fmt.Sprint(i % 300), "epoch": 2, "started": 2, "interrupted": 2}
	})
	alternating := o.profile(func() {
		for range 3 {
			group := o.claim(evtoutbox.ClaimRequest{Limit: 64, SuspectGap: 3})
			require.Len(t, group.Messages(), 64)
			require.Empty(t, o.claim(evtoutbox.ClaimRequest{SuspectGap: 2}).Messages())
			o.recoverStuck()
			require.NoError(t, group.Ack(t.Context(), group.Messages()...))
		}
	})
	assert.Zero(t, alternating.Writes)
}

func TestOutageEndsOnAShelfThatAnotherProcessFilled(t *testing.T) {
	t.Parallel()
	o := newOutbox(t, mongodb.Config{})
	o.fillDead(100, 2, 0)
	o.setAside(besideDead)
	require.Empty(t, o.claim(besideDead).Messages())

	o.fill("other", 2*crowd, func(int) bson.M { return nil })
	unmigrated(t, o.db, mongodb.Config{}).setAside(evtoutbox.ClaimRequest{SkipTopics: []string{"orders", "0.dead", "1.dead"}})
	o.recoverStuck()
	assert.Len(t, o.claim(besideDead).Messages(), 2*crowd)
}

func TestOutageOfMessagesThatComeDue(t *testing.T) {
	t.Parallel()
	const backlog = 2100 // More than a claim looks at before it reads past them.
	o := newOutbox(t, mongodb.Config{})
	o.fill("m", backlog, func(int) bson.M {
		return bson.M{"topic": "0.dead", "status": "waiting", "retry_at": time.Now().Add(-time.Hour)}
	})
	o.insert(plain("healthy", bson.M{"status": "waiting", "retry_at": time.Now().Add(-time.Minute)}))
	assert.Zero(t, o.profile(func() {
		assert.Equal(t, []string{"healthy"}, idsIn(o.claim(besideDead)))
		assert.Len(t, o.claim(evtoutbox.ClaimRequest{Limit: 1, Only: &deadRoute}).Messages(), 1)
	}).Writes)
	assert.Equal(t, backlog, o.profile(func() { o.setAside(besideDead) }).Writes, "each goes straight to the shelf")
}

func TestIndependentOfAServerThatIsSlowToSetAside(t *testing.T) {
	o := newOutbox(t, mongodb.Config{})
	o.fillDead(2*crowd, 1, 0)
	const timeout = 4 * time.Second
	o.failPoint(bson.D{
		{Key: "configureFailPoint", Value: "failCommand"}, {Key: "mode", Value: bson.M{"times": 1}},
		{Key: "data", Value: bson.M{"failCommands": bson.A{"update"}, "blockConnection": true, "blockTimeMS": timeout.Milliseconds(), "appName": o.db.Name()}},
	})
	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	defer cancel()
	batch, err := o.Claim(ctx, besideDead)
	require.NoError(t, err)
	assert.Empty(t, batch.Messages())
}

// BenchmarkBacklog reports the server's CPU time for the first healthy message behind
// 200,000 that cannot go, and for the next.
func BenchmarkBacklog(b *testing.B) {
	const backlog = 200_000
	o := newOutbox(b, mongodb.Config{})
	o.fillDead(backlog, 20, 1000)
	measure := func(req evtoutbox.ClaimRequest) func(*testing.B) {
		return func(b *testing.B) {
			var first, next int64
			for b.Loop() {
				fresh := unmigrated(b, o.db, mongodb.Config{})
				for _, total := range []*int64{&first, &next} {
					before := o.serverCPU()
					fresh.deliverHealthy(req)
					*total += o.serverCPU() - before
				}
			}
			b.ReportMetric(float64(first)/float64(1000*b.N), "server-ms/first")
			b.ReportMetric(float64(next)/float64(1000*b.N), "server-ms/next")
		}
	}
	b.Run("skipped", measure(besideDead))
	_, err := o.messages.UpdateMany(b.Context(), bson.M{"_id": bson.M{"$lt": "m001000"}},
		bson.M{"$set": bson.M{"status": "abandoned", "outcome": "abandoned", "reason": "permanent"}})
	require.NoError(b, err)
	b.Run("blocked", measure(evtoutbox.ClaimRequest{Limit: 500}))
}
