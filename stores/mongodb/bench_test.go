package mongodb_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/evtoutbox/outbox/internal/testkit/mongotest"
	"github.com/evtoutbox/outbox/stores/mongodb"
)

// BenchmarkDrain compares claiming and acking, with no broker, against the
// textbook loop. It reports the server's CPU time, which other load disturbs less
// than it does the clock.
func BenchmarkDrain(b *testing.B) {
	const messages, keys = 50_000, 1000
	measure := func(b *testing.B, o *outbox, status, priority any, drain func() int) {
		var cpu int64
		for b.Loop() {
			b.StopTimer()
			o.fill("m", messages, func(i int) bson.M {
				return bson.M{"ordering_key": fmt.Sprint("key-", i%keys), "payload": make([]byte, 256), "status": status, "priority": priority}
			})
			before := o.serverCPU()
			b.StartTimer()
			require.Equal(b, messages, drain())
			cpu += o.serverCPU() - before
		}
		b.ReportMetric(float64(cpu)/float64(b.N*messages), "server-µs/msg")
	}
	b.Run("store", func(b *testing.B) {
		o := newOutbox(b, mongodb.Config{})
		measure(b, o, "pending", 0, func() int { return len(o.drain()) })
	})
	b.Run("short", func(b *testing.B) {
		o := newOutbox(b, mongodb.Config{})
		measure(b, o, omit, omit, func() int { return len(o.drain()) })
	})
	b.Run("textbook", func(b *testing.B) {
		o := unmigrated(b, connect(b, mongotest.Database(b)), mongodb.Config{})
		_, err := o.messages.Indexes().CreateOne(b.Context(), mongo.IndexModel{Keys: bson.D{{Key: "status", Value: 1}, {Key: "seq", Value: 1}}})
		require.NoError(b, err)
		measure(b, o, "pending", 0, o.drainByTheBook)
	})
}

func (o *outbox) drainByTheBook() (drained int) {
	for ctx := o.tb.Context(); ; {
		cursor, err := o.messages.Find(ctx, bson.M{"status": "pending"}, options.Find().SetSort(bson.M{"seq": 1}).SetLimit(500).SetBatchSize(500))
		require.NoError(o.tb, err)
		var ids []string
		for cursor.Next(ctx) {
			ids = append(ids, cursor.Current.Lookup("_id").StringValue())
		}
		if len(ids) == 0 {
			return drained
		}
		found := bson.M{"_id": bson.M{"$in": ids}}
		_, err = o.messages.UpdateMany(ctx, found, bson.M{"$set": bson.M{"status": "processing"}})
		require.NoError(o.tb, err)
		_, err = o.messages.DeleteMany(ctx, found)
		require.NoError(o.tb, err)
		drained += len(ids)
	}
}

// serverCPU is in microseconds.
func (o *outbox) serverCPU() int64 {
	status, err := o.db.RunCommand(o.tb.Context(), bson.M{"serverStatus": 1}).Raw()
	require.NoError(o.tb, err)
	return status.Lookup("extra_info", "user_time_us").AsInt64() + status.Lookup("extra_info", "system_time_us").AsInt64()
}
