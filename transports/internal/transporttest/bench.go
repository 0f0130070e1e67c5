package transporttest

import (
	"context"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// Keys is how many keys a benchmark uses, each with one message in flight. It is a
// relay's default MaxInFlight.
const Keys = 2000

// A Sender delivers all the messages and waits for their acknowledgements.
type Sender func(ctx context.Context, msgs []evtoutbox.ClaimedMessage) error

// Concurrently returns a sender that shares the messages among goroutines.
func Concurrently(goroutines int, publish evtoutbox.TransportFunc) Sender {
	return func(ctx context.Context, msgs []evtoutbox.ClaimedMessage) error {
		ctx, fail := context.WithCancelCause(ctx)
		defer fail(nil)
		var next atomic.Int64
		var running sync.WaitGroup
		for range goroutines {
			running.Go(func() {
				own, cancel := context.WithTimeout(ctx, patience)
				defer cancel()
				for i := int(next.Add(1)) - 1; i < len(msgs); i = int(next.Add(1)) - 1 {
					if err := publish(own, msgs[i]); err != nil {
						fail(err)
						return
					}
				}
			})
		}
		running.Wait()
		return context.Cause(ctx)
	}
}

// Compare reports the transport's rate, the best rate among the ways of using
// its client library directly, and their ratio. The same ratio by this process's CPU
// time, which includes an embedded server's, is steadier on a busy machine.
//
// In each iteration they take turns
// to send count messages of 256 bytes. Reset empties the destination in between.
func Compare(b *testing.B, topic string, count int, reset func(), transport evtoutbox.Transport, direct ...Sender) {
	senders := append([]Sender{Concurrently(Keys, transport.Publish)}, direct...)
	spent := make([]time.Duration, len(senders))
	busy := make([]time.Duration, len(senders))
	turn := func(sender, count int) (elapsed, cpu time.Duration) {
		msgs := make([]evtoutbox.ClaimedMessage, count)
		for i := range msgs {
			msgs[i] = Message(topic)
			msgs[i].Key, msgs[i].Payload = "key-"+strconv.Itoa(i%Keys), make([]byte, 256)
		}
		reset()
		runtime.GC() // No sender pays for another's garbage.
		start, startCPU := time.Now(), cpuTime()
		if err := senders[sender](b.Context(), msgs); err != nil {
			b.Fatal(err)
		}
		return time.Since(start), cpuTime() - startCPU
	}
	for sender := range senders {
		turn(sender, Keys) // Opens connections.
	}
	rounds := 0
	for b.Loop() {
		for i := range senders {
			sender := (i + rounds) % len(senders)
			elapsed, cpu := turn(sender, count)
			spent[sender] += elapsed
			busy[sender] += cpu
		}
		rounds++
	}

	ours, best := spent[0], slices.Min(spent[1:])
	sent := float64(rounds * count)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(sent/ours.Seconds(), "msgs/s")
	b.ReportMetric(sent/best.Seconds(), "client-msgs/s")
	b.ReportMetric(best.Seconds()/ours.Seconds(), "ratio")
	if busy[0] > 0 {
		b.ReportMetric(slices.Min(busy[1:]).Seconds()/busy[0].Seconds(), "cpu-ratio")
	}
}
