//go:build unix

package redis_test

import (
	"context"
	"errors"
	"slices"
	"testing"

	goredis "github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit/redistest"
	"github.com/evtoutbox/outbox/transports/internal/transporttest"
	"github.com/evtoutbox/outbox/transports/redis"
)

// BenchmarkPublish compares with go-redis sending the same messages in pipelines that each
// end in a WAITAOF: all in one, or as many at once as a relay has, over one to four connections.
func BenchmarkPublish(b *testing.B) {
	const count = 20_000
	server := redistest.Redis.NewServer(b, "auto-aof-rewrite-percentage 0")
	client := goredis.NewClient(&goredis.Options{Addr: server.Addr(), MaxRetries: -1})
	defer client.Close()
	pipelined := func(size, connections int) transporttest.Sender {
		return func(ctx context.Context, msgs []evtoutbox.ClaimedMessage) error {
			var sending errgroup.Group
			sending.SetLimit(connections)
			for part := range slices.Chunk(msgs, size) {
				sending.Go(func() error { return sendPipeline(ctx, client, part) })
			}
			return sending.Wait()
		}
	}
	transporttest.Compare(b, topic, count, func() { do(b, server, "del", topic) }, newTransport(b, server.URL(), redis.Config{}),
		pipelined(count, 1), pipelined(transporttest.Keys, 1), pipelined(transporttest.Keys/2, 2), pipelined(transporttest.Keys/4, 4))
}

func sendPipeline(ctx context.Context, client *goredis.Client, msgs []evtoutbox.ClaimedMessage) error {
	pipeline := client.Pipeline()
	for _, msg := range msgs {
		values := append(make([]any, 0, 10), "payload", msg.Payload)
		for name, value := range msg.WireHeaders() {
			values = append(values, name, value)
		}
		pipeline.XAdd(ctx, &goredis.XAddArgs{Stream: msg.Topic, Values: values})
	}
	synced := pipeline.Do(ctx, "waitaof", 1, 0, 0)
	if _, err := pipeline.Exec(ctx); err != nil {
		return err
	}
	if counts, _ := synced.Int64Slice(); len(counts) == 0 || counts[0] != 1 {
		return errors.New("not synced")
	}
	return nil
}
