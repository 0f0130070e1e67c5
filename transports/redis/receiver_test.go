//go:build unix

package redis_test

import (
	"cmp"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/redistest"
	"github.com/evtoutbox/outbox/transports/cloudevents"
	"github.com/evtoutbox/outbox/transports/internal/transporttest"
	"github.com/evtoutbox/outbox/transports/redis"
)

const group = "billing"

func newReceiver(t *testing.T, url string, inbox evtoutbox.Inbox, cfg redis.ReceiverConfig) *redis.Receiver {
	cfg.Group, cfg.BatchSize, cfg.Logger = group, transporttest.BatchSize, cmp.Or(cfg.Logger, transporttest.Quiet)
	if cfg.Streams == nil {
		cfg.Streams = []string{topic}
	}
	receiver, err := redis.NewReceiver(connect(t, url), inbox, cfg)
	require.NoError(t, err)
	return receiver
}

func newSource(t *testing.T, server *redistest.Server) *transporttest.Source {
	stream := testkit.UniqueName()
	return &transporttest.Source{
		Transport: newTransport(t, server.URL(), redis.Config{}),
		Topic:     stream,
		Connect: func(inbox evtoutbox.Inbox, shutdownTimeout time.Duration) transporttest.Replica {
			proxy := testkit.NewProxy(t, server.Addr())
			receiver := newReceiver(t, "redis://"+proxy.Addr(), inbox, redis.ReceiverConfig{Streams: []string{stream}, ShutdownTimeout: shutdownTimeout})
			return transporttest.Replica{Runner: receiver, Cut: proxy.Cut, Restore: proxy.Restore}
		},
		SendBare: func(body string) { do(t, server, "xadd", stream, "*", "payload", body) },
		AllAcked: func() bool {
			groups := do(t, server, "xinfo", "groups", stream).([]any)
			if len(groups) == 0 {
				return false
			}
			about, state := groups[0].([]any), map[any]any{}
			for i := 0; i < len(about); i += 2 {
				state[about[i]] = about[i+1]
			}
			unread, err := server.Entries(t.Context(), stream, state["last-delivered-id"].(string), 1)
			require.NoError(t, err)
			return len(unread) == 0 && state["pending"] == int64(0)
		},
	}
}

type logLines chan string

func (l logLines) Write(line []byte) (int, error) {
	l <- string(line)
	return len(line), nil
}

func TestReceiver(t *testing.T) {
	onBoth(t, func(t *testing.T, flavor redistest.Flavor) {
		server := flavor.NewServer(t)
		tests := map[string]func(*testing.T){
			"common": func(t *testing.T) {
				transporttest.TestReceiver(t, func(t *testing.T) *transporttest.Source { return newSource(t, server) })
			},
		}
		for name, test := range map[string]func(*testing.T, *redistest.Server, *transporttest.Source, *transporttest.Inbox){
			"cloudevents":             testReceivesEvents,
			"other producers":         testOtherProducers,
			"another consumer's":      testTakesOverAnotherConsumer,
			"a frozen receiver wakes": testFrozenReceiverWakes,
			"deleted":                 testSurvivesDeletion,
			"trimmed":                 testNamesTrimmedEntries,
			"bad set-up":              testReceiverRefusesBadSetup,
		} {
			tests[name] = func(t *testing.T) { test(t, server, newSource(t, server), transporttest.NewInbox(t)) }
		}
		transporttest.AtOnce(t, tests)
	})
}

func testReceivesEvents(t *testing.T, _ *redistest.Server, s *transporttest.Source, inbox *transporttest.Inbox) {
	var err error
	s.Transport, err = cloudevents.New(s.Transport, cloudevents.Config{Binding: cloudevents.Redis, Source: "/shop"})
	require.NoError(t, err)
	s.Start(t, inbox, time.Second)
	s.Send(t, 5)
	s.RequireAllInOrder(t, inbox)
	assert.Equal(t, "/shop", inbox.Show(t, "key-0-0").Headers["ce_source"])
}

func testOtherProducers(t *testing.T, server *redistest.Server, s *transporttest.Source, inbox *transporttest.Inbox) {
	ours, second := transporttest.Message(s.Topic), testkit.UniqueName()
	ours.Headers = map[string]string{"payload": "a header"}
	require.NoError(t, transporttest.Publish(t, s.Transport, ours))
	do(t, server, "xadd", second, "*", "id", "theirs", "tag", "a", "tag", "b")
	transporttest.Start(t, newReceiver(t, server.URL(), inbox, redis.ReceiverConfig{Streams: []string{s.Topic, second}, IDHeader: "ID"}))
	inbox.Await(t, 2)
	assert.Equal(t, ours.Message, inbox.Show(t, ours.ID))
	assert.Equal(t, evtoutbox.Message{ID: "theirs", Topic: second, Payload: []byte{}, Headers: map[string]string{"id": "theirs", "tag": "a, b"}}, inbox.Show(t, "theirs"))
}

// The dead consumers hold more than a batch, and the user may not make groups.
func testTakesOverAnotherConsumer(t *testing.T, server *redistest.Server, s *transporttest.Source, inbox *transporttest.Inbox) {
	s.Send(t, 10)
	do(t, server, "xgroup", "create", s.Topic, group, 0)
	for _, dead := range []string{"one", "two"} {
		do(t, server, "xreadgroup", "group", group, dead, "count", 25, "streams", s.Topic, ">")
	}
	url := login(t, server, "~"+s.Topic, "+xreadgroup", "+xpending", "+xautoclaim", "+xack")
	transporttest.Start(t, newReceiver(t, url, inbox, redis.ReceiverConfig{Streams: []string{s.Topic}}))
	s.RequireAllInOrder(t, inbox)
}

func testFrozenReceiverWakes(t *testing.T, _ *redistest.Server, s *transporttest.Source, inbox *transporttest.Inbox) {
	s.Send(t, 5)
	frozen, thaw := transporttest.Frozen(inbox)
	s.Start(t, frozen, time.Second)
	frozen.AwaitCalls(t, 1)
	s.Start(t, inbox, time.Second)
	s.RequireAllInOrder(t, inbox)
	thaw()
	s.Send(t, 20)
	s.RequireAllInOrder(t, inbox)
}

func testSurvivesDeletion(t *testing.T, server *redistest.Server, s *transporttest.Source, inbox *transporttest.Inbox) {
	s.Start(t, inbox, time.Second)
	for _, deletion := range [][]any{{"ping"}, {"xgroup", "destroy", s.Topic, group}, {"del", s.Topic}} {
		do(t, server, deletion...)
		s.Send(t, 3)
		s.RequireAllInOrder(t, inbox)
	}
}

func testNamesTrimmedEntries(t *testing.T, server *redistest.Server, s *transporttest.Source, inbox *transporttest.Inbox) {
	s.SendBare("lost")
	do(t, server, "xgroup", "create", s.Topic, group, 0)
	do(t, server, "xreadgroup", "group", group, "dead", "streams", s.Topic, ">")
	do(t, server, "xtrim", s.Topic, "maxlen", 0)
	s.Send(t, 1)
	log := make(logLines, 100)
	transporttest.Start(t, newReceiver(t, server.URL(), inbox, redis.ReceiverConfig{Streams: []string{s.Topic}, Logger: slog.New(slog.NewTextHandler(log, nil))}))
	s.RequireAllInOrder(t, inbox)
	require.NotEmpty(t, log)
	assert.Regexp(t, "ERROR.*trimmed or deleted.*count=1", <-log)
}

func testReceiverRefusesBadSetup(t *testing.T, server *redistest.Server, s *transporttest.Source, inbox *transporttest.Inbox) {
	run := func(url string, streams ...string) error {
		return newReceiver(t, url, inbox, redis.ReceiverConfig{Streams: streams}).Run(transporttest.Context(t))
	}
	do(t, server, "set", "taken", "by a string")
	transporttest.RequireSetup(t, run(server.URL(), s.Topic, "taken"), "not a stream")
	for command := range strings.FieldsSeq("xgroup xpending xreadgroup xautoclaim xack") {
		transporttest.RequireSetup(t, run(login(t, server, "~*", "+@all", "-"+command), testkit.UniqueName()), "grant the user")
	}
}

func TestReceiverOutlastsItsServer(t *testing.T) {
	skipIfShort(t)
	onBoth(t, func(t *testing.T, flavor redistest.Flavor) {
		server, inbox := flavor.NewServer(t), transporttest.NewInbox(t)
		s, proxy := newSource(t, server), testkit.NewProxy(t, server.Addr())
		transporttest.Start(t, newReceiver(t, "redis://"+proxy.Addr(), inbox, redis.ReceiverConfig{Streams: []string{s.Topic}}))
		s.Send(t, 3)
		s.RequireAllInOrder(t, inbox)

		proxy.Swallow()
		s.Send(t, 3)
		proxy.Restore()
		s.RequireAllInOrder(t, inbox)

		server.Kill()
		require.NoError(t, server.Start())
		s.Transport = newTransport(t, server.URL(), redis.Config{})
		s.Send(t, 3)
		s.RequireAllInOrder(t, inbox)
	})
}
