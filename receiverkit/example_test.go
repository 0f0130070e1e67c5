package receiverkit_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/receiverkit"
	"github.com/evtoutbox/outbox/stores/memory"
)

// A whole receiver, for a broker that keeps a log and loses an acknowledgement.
func Example() {
	inbox, err := memory.NewInbox(memory.InboxConfig{})
	must(err)
	receiver, err := receiverkit.New("acme", inbox, receiverkit.Config{BatchSize: 2, Logger: slog.New(slog.DiscardHandler)})
	must(err)

	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	broker := &logBroker{onDrained: stop, entries: []entry{
		{offset: 0, id: "a", body: []byte("placed")},
		{offset: 1, id: "b", body: []byte("paid")},
		{offset: 2, id: "c", body: []byte("shipped")},
	}}

	must(receiver.Run(ctx, func(ctx context.Context, s *receiverkit.Session) error {
		fmt.Println("connected")
		for ctx.Err() == nil {
			entries := broker.fetch(s.BatchSize())
			msgs := make([]evtoutbox.Message, len(entries))
			for i, e := range entries {
				d := receiverkit.Delivery{
					ID: e.id, Topic: "orders", Body: e.body,
					Position: func() string { return fmt.Sprint("offset ", e.offset) },
				}
				msgs[i] = d.Message()
			}
			ack := func(context.Context) error { return broker.ackUpTo(entries[len(entries)-1].offset) }
			if err := s.Store(ctx, msgs, ack); err != nil {
				return err // Run logs it, pauses, and calls again.
			}
		}
		return nil
	}))

	records, err := inbox.Lookup(context.Background(), "a", "b", "c")
	must(err)
	fmt.Println(len(records), "messages in the inbox")
	// Output:
	// connected
	// the ack of offset 1 is lost
	// connected
	// acknowledged up to offset 1
	// acknowledged up to offset 2
	// 3 messages in the inbox
}

// A logBroker stands in for a broker's client.
type logBroker struct {
	entries   []entry
	next      int // The first offset that is not acknowledged.
	lostOne   bool
	onDrained func()
}

type entry struct {
	offset int
	id     string
	body   []byte
}

func (b *logBroker) fetch(limit int) []entry {
	return b.entries[b.next:min(b.next+limit, len(b.entries))]
}

func (b *logBroker) ackUpTo(offset int) error {
	if !b.lostOne {
		b.lostOne = true
		fmt.Println("the ack of offset", offset, "is lost")
		return errors.New("connection reset")
	}
	fmt.Println("acknowledged up to offset", offset)
	if b.next = offset + 1; b.next == len(b.entries) {
		b.onDrained()
	}
	return nil
}

func must(err error) {
	if err != nil {
		log.Panic(err)
	}
}
