package demo

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/observe/dashboard"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
	"github.com/evtoutbox/outbox/relaycmd/internal/listen"
)

const (
	orderPause = 200 * time.Millisecond

	// The shop's troubles come round by the numbers of its orders.
	outageEvery, outageLength = 300, 40
	refusalEvery, hiccupEvery = 50, 23
	rollbackEvery             = 17

	// servedRetention leaves something to replay.
	servedRetention = 10 * time.Minute
)

var customers = []string{"Ada", "Bo", "Cy", "Dee", "Eli", "Fay", "Gus", "Hal", "Ivy", "Jo", "Kim", "Lee", "Mo", "Nan", "Oz", "Pia", "Quin", "Ray", "Sal"}

// unlucky customers are the only ones whose orders are refused, so most keys keep moving.
var unlucky = []string{"Bo", "Ivy", "Ray"}

// serve keeps the shop and the dashboard open until the context ends.
func (s *story) serve(ctx context.Context, address string) error {
	quiet := slog.New(slog.DiscardHandler)
	pages, err := dashboard.New(s.store.Outbox, dashboard.Config{Name: "demo shop", Actions: true, Logger: quiet})
	if err != nil {
		return err
	}
	url, stop, err := listen.Serve(address, connect.Origin{}, pages, quiet)
	if err != nil {
		return err
	}
	defer stop()
	faultInjector := &faultInjector{next: s.broker.transport}
	if err := s.startRelay(ctx, faultInjector, pages.Hooks(evtoutbox.Hooks{})); err != nil {
		return err
	}
	var history sync.WaitGroup
	defer history.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	history.Go(func() { pages.KeepHistory(ctx) })

	s.say(ctx, `  dashboard %s

The shop places five orders a second, until Ctrl-C. The broker goes down once a
minute, and now and then a message is made to fail. Find an abandoned one in the
dashboard and retry it, and its customer's later orders follow.
`, url)
	for number := 1; ; number++ {
		if err := s.trade(ctx, number, faultInjector); err != nil {
			return err
		}
		select {
		case <-time.After(orderPause):
		case <-s.relayEnded:
			return s.relayErr
		}
	}
}

func (s *story) trade(ctx context.Context, number int, faultInjector *faultInjector) error {
	switch number % outageEvery {
	case outageEvery / 2:
		s.line(ctx, "broker", "%s", s.broker.takeDown())
	case outageEvery/2 + outageLength:
		if err := s.broker.bringUp(); err != nil {
			return err
		}
		s.line(ctx, "broker", "back up")
	}
	o := order{number: number, customer: customers[number%len(customers)]}
	switch {
	case number%refusalEvery == 2:
		o.customer = unlucky[number/refusalEvery%len(unlucky)]
		faultInjector.plan(o.id(), evtoutbox.Permanent(errors.New("simulated: the warehouse does not know this address")))
	case number%hiccupEvery == 0:
		faultInjector.plan(o.id(), errors.New("simulated: the warehouse timed out"))
	case number%rollbackEvery == 0:
		o.fate = rolledBack
	}
	topics := []string{"orders.placed", "orders.placed", "orders.paid", "orders.shipped"}
	msg := evtoutbox.Message{
		ID: o.id(), Topic: s.name + "." + topics[number%len(topics)], Key: o.customer,
		Headers: map[string]string{"Content-Type": "application/json"},
		Payload: fmt.Appendf(nil, `{"order":%d,"customer":%q,"cents":%d}`, number, o.customer, 500+number*731%9500),
	}
	return uninterrupted(ctx, func(ctx context.Context) error { return s.shop.place(ctx, o, msg) })
}

// faultInjector is a transport that fails chosen messages once, so that a retry succeeds.
type faultInjector struct {
	next    evtoutbox.Transport
	planned sync.Map // Errors, by ID.
}

func (m *faultInjector) plan(id string, failure error) { m.planned.Store(id, failure) }

func (m *faultInjector) Publish(ctx context.Context, msg evtoutbox.ClaimedMessage) error {
	planned, _ := m.planned.LoadAndDelete(msg.ID)
	if failure, ok := planned.(error); ok {
		return failure
	}
	return m.next.Publish(ctx, msg)
}
