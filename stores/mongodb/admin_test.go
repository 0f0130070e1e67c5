package mongodb_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/mongodb"
)

func only(statuses ...evtoutbox.Status) []evtoutbox.Status { return statuses }

func idsOf(records []evtoutbox.Record) (ids []string) {
	for _, record := range records {
		ids = append(ids, record.ID)
	}
	return ids
}

func (o *outbox) listAll(filter evtoutbox.Filter, pageSize int) (ids []string) {
	o.tb.Helper()
	for req := (evtoutbox.ListRequest{Filter: filter, Limit: pageSize}); ; {
		page, err := o.List(o.tb.Context(), req)
		require.NoError(o.tb, err)
		if ids, req.After = append(ids, idsOf(page.Records)...), page.Next; page.Next == "" {
			return ids
		}
	}
}

func (o *outbox) repair(action evtoutbox.Action, ids ...string) ([]string, error) {
	records, err := o.Lookup(o.tb.Context(), ids...)
	require.NoError(o.tb, err)
	return o.Repair(o.tb.Context(), action, records...)
}

func TestListedWhenMessagesShareASeq(t *testing.T) {
	o := newOutbox(t, mongodb.Config{})
	shared, objectID := bson.Timestamp{T: 1, I: 1}, bson.NewObjectID()
	o.insert(
		plain("later", nil), plain(objectID, bson.M{"seq": shared}), plain("b", bson.M{"seq": shared}),
		plain("aa", bson.M{"seq": shared, "status": "abandoned", "reason": "permanent"}), plain("$c", bson.M{"seq": shared}),
	)
	assert.Equal(t, []string{"$c", "aa", "b", objectID.Hex(), "later"}, o.listAll(evtoutbox.Filter{}, 1))
}

func TestRepairedWhileAClaimRaces(t *testing.T) {
	slow, other, freeze := twoClients(t)
	wantChanged := func(t *testing.T, by *outbox, action evtoutbox.Action, ids []string, want ...string) {
		changed, err := by.repair(action, ids...)
		require.NoError(t, err)
		assert.Equal(t, want, changed)
	}

	t.Run("the claim takes the ticket first", func(t *testing.T) {
		other.insert(plain("taken", nil), plain("left", nil))
		var batch evtoutbox.Batch
		freeze.before("update", "outbox.claims", func() { batch = other.claim(evtoutbox.ClaimRequest{Limit: 1}) })
		wantChanged(t, slow, evtoutbox.ActionDiscard, []string{"taken", "left"}, "left")
		assert.Equal(t, evtoutbox.StatusProcessing, other.record("taken").Status)
		require.NoError(t, batch.Ack(t.Context(), batch.Messages()...))
	})

	t.Run("the repair takes the ticket first", func(t *testing.T) {
		other.insert(plain("held", onKey("k")), plain("next", onKey("k")))
		freeze.before("delete", "outbox", func() {
			assert.Empty(t, other.drain())
			assert.Equal(t, evtoutbox.StatusPending, other.record("held").Status)
		})
		wantChanged(t, slow, evtoutbox.ActionDiscard, []string{"held"}, "held")
		assert.Equal(t, []string{"next"}, other.drain())
	})

	t.Run("the repair ends between a claim's choice and its write", func(t *testing.T) {
		other.insert(plain("chosen", onKey("k")), plain("next", onKey("k")))
		freeze.before("update", "outbox.claims", func() { wantChanged(t, other, evtoutbox.ActionDiscard, []string{"chosen"}, "chosen") })
		assert.Equal(t, []string{"next"}, slow.drain())
	})

	t.Run("the repair freezes past its lease", func(t *testing.T) {
		other.insert(plain("rescued", nil))
		freeze.before("delete", "outbox", func() {
			_, err := other.claims.UpdateMany(t.Context(), bson.M{}, bson.M{"$set": bson.M{"lease_until": time.Unix(0, 0)}})
			require.NoError(t, err)
			assert.Zero(t, other.recoverStuck())
			assert.Equal(t, []string{"rescued"}, idsIn(other.claim(evtoutbox.ClaimRequest{})))
		})
		changed, err := slow.repair(evtoutbox.ActionDiscard, "rescued")
		require.ErrorContains(t, err, "run it again")
		assert.Empty(t, changed)
		assert.Equal(t, evtoutbox.Attempts{Started: 1}, other.record("rescued").Attempts)
	})

	t.Run("a purge takes a message from a replay", func(t *testing.T) {
		other.insert(
			plain("expired", bson.M{"status": "published", "expires_at": time.Unix(0, 0)}),
			plain("kept", bson.M{"status": "published", "expires_at": time.Now().Add(time.Hour)}),
		)
		freeze.before("update", "outbox", func() {
			_, err := other.Purge(t.Context(), 10)
			require.NoError(t, err)
		})
		wantChanged(t, slow, evtoutbox.ActionReplay, []string{"expired", "kept"}, "kept")
	})
}

// few is the number of messages in each status that fillCrowd puts behind its crowd.
const few = 3

func storedAs(status evtoutbox.Status, i int) bson.M {
	later := time.Now().Add(time.Hour)
	fields := bson.M{"topic": fmt.Sprint(status, "-", i%few), "ordering_key": fmt.Sprint("key-", i%1000)}
	switch status {
	case evtoutbox.StatusScheduled:
		fields["deliver_after"] = later
	case evtoutbox.StatusRetrying:
		fields["status"], fields["retry_at"], fields["last_error"] = "waiting", later, "timeout"
	case evtoutbox.StatusAbandoned:
		fields["status"], fields["reason"], fields["last_error"] = "abandoned", "permanent", "refused"
	case evtoutbox.StatusPublished:
		fields["status"], fields["expires_at"], fields["frees_key"] = "published", later, true
	default:
	}
	return fields
}

var unclaimed = only(evtoutbox.StatusScheduled, evtoutbox.StatusPending, evtoutbox.StatusRetrying, evtoutbox.StatusAbandoned, evtoutbox.StatusPublished)

// fillCrowd stores many messages in one status, and a few in each of the others.
func (o *outbox) fillCrowd(crowd evtoutbox.Status, size, payloadBytes int) {
	const step = 10_000
	for done := 0; done < size; done += step {
		o.fill(fmt.Sprintf("crowd-%07d-", done), min(step, size-done), func(i int) bson.M {
			fields := storedAs(crowd, i)
			fields["payload"] = make([]byte, payloadBytes)
			return fields
		})
	}
	for _, status := range unclaimed {
		if status != crowd {
			o.fill(string(status), few, func(i int) bson.M { return storedAs(status, i) })
		}
	}
	o.insert(plain("claimed", nil))
	require.Len(o.tb, o.claim(evtoutbox.ClaimRequest{IDs: []string{"claimed"}}).Messages(), 1)
}

// overviews are what `evtoutbox status` and the dashboard ask for.
var overviews = map[string]evtoutbox.SummarizeRequest{
	"topics": {Estimate: true, Limit: 100, By: evtoutbox.GroupByTopic},
	"errors": {Estimate: true, Limit: 100, By: evtoutbox.GroupByError, Filter: evtoutbox.Filter{Statuses: only(evtoutbox.StatusAbandoned)}},
	"keys": {Estimate: true, Limit: 100, By: evtoutbox.GroupByKey, Filter: evtoutbox.Filter{
		InLine: true, Statuses: only(evtoutbox.StatusRetrying, evtoutbox.StatusAbandoned),
	}},
}

func TestIndependentOfTheCrowdInAdministration(t *testing.T) {
	t.Parallel()
	const size, bound = 4000, 1500
	for _, crowd := range only(evtoutbox.StatusPublished, evtoutbox.StatusPending, evtoutbox.StatusScheduled, evtoutbox.StatusRetrying) {
		t.Run(string(crowd), func(t *testing.T) {
			o := newOutbox(t, mongodb.Config{})
			o.SampleSooner(40)
			o.fillCrowd(crowd, size, 0)
			oldest := storedAs(crowd, 0)
			oldest["topic"], oldest["seq"] = "oldest", bson.Timestamp{T: uint32(time.Now().Add(-24 * time.Hour).Unix()), I: 1}
			o.insert(plain("oldest", oldest))

			for _, statuses := range [][]evtoutbox.Status{nil, only(evtoutbox.StatusProcessing), unclaimed[:1], unclaimed[1:2], unclaimed[2:3], unclaimed[3:4], unclaimed[4:]} {
				req := evtoutbox.ListRequest{Filter: evtoutbox.Filter{Statuses: statuses}, Limit: 10}
				listing := o.profile(func() {
					for range 2 {
						page, err := o.List(t.Context(), req)
						require.NoError(t, err)
						require.NotEmpty(t, page.Records)
						req.After = page.Next
					}
				})
				assert.Less(t, listing.Keys+listing.Docs, 400, "two pages of %v", statuses)
			}

			for name, req := range overviews {
				var groups []evtoutbox.Group
				summing := o.profile(func() {
					var err error
					groups, err = o.Summarize(t.Context(), req)
					require.NoError(t, err)
				})
				assert.Less(t, summing.Keys+summing.Docs, bound, name)
				require.NotEmpty(t, groups, name)
				if name != "topics" {
					continue
				}
				counts, longest := map[evtoutbox.Status]int{}, time.Duration(0)
				for _, group := range groups {
					assert.True(t, group.Estimated)
					longest = max(longest, group.OldestUndelivered)
					for status, count := range group.ByStatus {
						counts[status] += count
					}
				}
				assert.InEpsilon(t, size, counts[crowd], 0.25)
				assert.Equal(t, 1, counts[evtoutbox.StatusProcessing])
				for _, status := range unclaimed {
					assert.Equal(t, status != crowd, counts[status] == few, status)
				}
				assert.Equal(t, crowd == evtoutbox.StatusPending || crowd == evtoutbox.StatusRetrying, longest > 23*time.Hour)
			}
		})
	}
}

// BenchmarkAdministration asks an operator's questions of a million messages.
func BenchmarkAdministration(b *testing.B) {
	for _, crowd := range only(evtoutbox.StatusPublished, evtoutbox.StatusPending) {
		b.Run(string(crowd), func(b *testing.B) {
			o := newOutbox(b, mongodb.Config{})
			o.fillCrowd(crowd, 1_000_000, 256)
			for name, req := range overviews {
				b.Run(name, func(b *testing.B) {
					before := o.serverCPU()
					for b.Loop() {
						groups, err := o.Summarize(b.Context(), req)
						require.NoError(b, err)
						require.NotEmpty(b, groups)
						if name == "topics" {
							require.Len(b, groups, few*len(unclaimed)+1)
							require.InEpsilon(b, 1_000_000/few, groups[0].ByStatus[crowd], 0.25)
						}
					}
					b.ReportMetric(float64(o.serverCPU()-before)/float64(1000*b.N), "server-ms/op")
				})
			}
			for _, status := range append(only(evtoutbox.StatusProcessing), unclaimed...) {
				b.Run("list "+string(status), func(b *testing.B) {
					for b.Loop() {
						page, err := o.List(b.Context(), evtoutbox.ListRequest{Filter: evtoutbox.Filter{Statuses: only(status)}, Limit: 100})
						require.NoError(b, err)
						require.NotEmpty(b, page.Records)
					}
				})
			}
		})
	}
}
