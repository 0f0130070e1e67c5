package demo

import (
	"cmp"
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
)

func (s *story) setUp(ctx context.Context, cfg Config) error {
	dir, err := os.MkdirTemp("", s.name)
	if err != nil {
		return err
	}
	s.add(func(context.Context) error { return os.RemoveAll(dir) })

	if s.broker, err = openBroker(ctx, &s.undoList, cfg, dir); err != nil {
		return err
	}
	settings, database := connect.StoreSettings{Address: cfg.Store, Table: s.name}, ""
	if files := inFiles(cfg.Connector.Drivers); !cfg.Store.URL.IsSet() && len(files) > 0 {
		settings.URL.Value, database = files[0].Schemes[0]+":"+filepath.Join(dir, "shop.db"), "a temporary "+files[0].Name+" file"
	}
	if cfg.Serve {
		settings.Retention = servedRetention
	}
	if s.store, err = openStore(&s.undoList, cfg.Connector, settings); err != nil {
		return err
	}
	if s.shop, err = openShop(ctx, &s.undoList, s.store); err != nil {
		return err
	}
	if err := s.broker.createStream(ctx, &s.undoList, s.name); err != nil {
		return err
	}

	s.say(ctx, `A shop saves orders in a database, and must tell other services of each one
through a message broker. No transaction can span the two. So the shop saves the
message beside the order, in an outbox, and a relay carries it to the broker.

  database  %s
  broker    %s`, cmp.Or(database, s.store.Name), s.broker.description)
	if s.store.Opened.Orders == nil {
		s.say(ctx, "  orders    are only noted in memory, since this store's driver has no table for them")
	}
	if cfg.Store.URL.IsSet() || cfg.Transport.URL.IsSet() {
		s.say(ctx, "  names     all begin with %s, and are removed at the end", s.name)
	}
	return nil
}

// storyHooks let the story wait for what the relay does.
func (s *story) storyHooks() evtoutbox.Hooks {
	// There is room for every event of the story, so a hook never has to wait.
	s.published, s.abandoned, s.postponed = make(chan string, 64), make(chan evtoutbox.Failure, 64), make(chan evtoutbox.Failure, 1)
	return evtoutbox.Hooks{
		OnPublished: func(_ context.Context, msg evtoutbox.ClaimedMessage) { offer(s.published, msg.ID) },
		OnAbandoned: func(_ context.Context, failure evtoutbox.Failure) { offer(s.abandoned, failure) },
		OnFailed: func(_ context.Context, failure evtoutbox.Failure) {
			s.lastFailure.Store(&failure.Error)
			if !failure.Counted {
				offer(s.postponed, failure)
			}
		},
	}
}

func (s *story) startRelay(ctx context.Context, transport evtoutbox.Transport, hooks evtoutbox.Hooks) error {
	relay, err := evtoutbox.NewRelay(s.store.Outbox, transport, evtoutbox.Config{
		PollInterval: 100 * time.Millisecond,        // Wake-ups do not pass through a pooler.
		Logger:       slog.New(slog.DiscardHandler), // The story says it in other words.
		Hooks:        hooks,
	})
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	s.relayEnded = make(chan struct{})
	go func() {
		defer close(s.relayEnded)
		s.relayErr = relay.Run(ctx)
	}()
	s.stopRelay = func() {
		stop()
		<-s.relayEnded
	}
	s.addClose(s.stopRelay)
	return nil
}

func offer[Event any](events chan<- Event, event Event) {
	select {
	case events <- event:
	default:
	}
}
