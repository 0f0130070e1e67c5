package bundled_test

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/relaycmd/internal/cli"
	"github.com/evtoutbox/outbox/relaycmd/internal/drivertest"
)

// sink is the least that a transport's driver can be.
func sink() driverkit.Driver {
	return driverkit.Driver{
		Name: "sinks", Schemes: []string{"sink"}, Form: "sink:PATH", Syntax: driverkit.FilePath,
		OpenTransport: func(driverkit.TransportRequest) (*driverkit.Transport, error) {
			return &driverkit.Transport{Transport: evtoutbox.TransportFunc(func(context.Context, evtoutbox.ClaimedMessage) error { return nil })}, nil
		},
	}
}

func withFlags(driver driverkit.Driver, flags ...driverkit.Flag) driverkit.Driver {
	driver.Flags = flags
	return driver
}

// scratchStore has what demo needs.
func scratchStore() driverkit.Driver {
	return altered(drivertest.Memory(), func(s *driverkit.Store) {
		s.Store, s.Drop = migratedStore{s.Store}, func(context.Context, string) error { return nil }
	})
}

func TestAClashOfFlagsIsNamedBeforeAnyCommandRuns(t *testing.T) {
	t.Parallel()
	store, password := drivertest.Memory(), driverkit.Flag{Name: "password", Kind: driverkit.Secret}
	shouted := sink()
	shouted.Schemes = []string{"Sink"}
	for want, given := range map[string][]driverkit.Driver{
		`"sinks" has the flag "password"`:      {withFlags(store, password), withFlags(sink(), password)},
		`"sinks" has the flag "password-file"`: {store, withFlags(sink(), password, driverkit.Flag{Name: "password-file"})},
		`"sinks" has the flag "table"`:         {store, withFlags(sink(), driverkit.Flag{Name: "table"})},
		`"sinks" has the flag "topic"`:         {store, withFlags(sink(), driverkit.Flag{Name: "topic"})},
		`"sinks" has the flag "interval"`:      {store, withFlags(sink(), driverkit.Flag{Name: "interval"})},
		`"sinks" has the flag "routes"`:        {store, withFlags(sink(), driverkit.Flag{Name: "routes"})},
		`"memory" has the flag "lease"`:        {withFlags(store, driverkit.Flag{Name: "lease"})},
		`list has its own --payloads`:          {withFlags(store, driverkit.Flag{Name: "payloads"})},
		`conform has its own --rules`:          {withFlags(store, driverkit.Flag{Name: "rules", RelayOnly: true})},
		`"Sink", which is not in lower case`:   {store, shouted},
	} {
		func() {
			defer func() { assert.Contains(t, recover(), want) }()
			cli.Commands(given...)
		}()
	}
}

func TestASharedFlagIsThereForEachDriverThatNeedsIt(t *testing.T) {
	t.Parallel()
	first := withFlags(drivertest.Memory(), driverkit.Flag{Name: "region", RelayOnly: true})
	first.Schemes = []string{"first"}
	b := build{t, []driverkit.Driver{first, withFlags(drivertest.Memory(), driverkit.Flag{Name: "region"})}}
	b.run(0, "status --store memory://a --region north")
}

func TestAnOpenThatGivesNothingOrFailsIsReported(t *testing.T) {
	t.Parallel()
	opening := func(store *driverkit.Store, transport *driverkit.Transport, err error) (noStore, noTransport build) {
		stores, transports := drivertest.Memory(), sink()
		stores.OpenStore = func(driverkit.StoreRequest) (*driverkit.Store, error) { return store, err }
		transports.OpenTransport = func(driverkit.TransportRequest) (*driverkit.Transport, error) { return transport, err }
		return build{t, []driverkit.Driver{stores, sink()}}, build{t, []driverkit.Driver{drivertest.Memory(), transports}}
	}
	const flags = " --store memory://a --transport sink:a"
	empty := func(noStore, noTransport build) {
		for _, line := range []string{"status --store memory://a", "check" + flags, "relay" + flags} {
			assert.Contains(t, noStore.run(1, line), "the driver for memory returned neither a store nor an error")
		}
		for _, line := range []string{"check" + flags, "relay" + flags} {
			assert.Contains(t, noTransport.run(1, line), "the driver for sinks returned neither a transport nor an error")
		}
	}
	empty(opening(nil, nil, nil))
	empty(opening(new(driverkit.Store), new(driverkit.Transport), nil))

	// The Close of a client that was never made could panic.
	closeNothing := func() { t.Error("what came with an error was used") }
	noStore, noTransport := opening(&driverkit.Store{Close: closeNothing}, &driverkit.Transport{Close: closeNothing}, errors.New("no luck"))
	assert.Contains(t, noStore.run(1, "check"+flags), "no luck")
	assert.Contains(t, noTransport.run(1, "check"+flags), "no luck")
}

func TestDestinationsWithNoHostDifferByTheirPaths(t *testing.T) {
	t.Parallel()
	b := build{t, []driverkit.Driver{drivertest.Memory(), sink()}}
	const check = "check --store memory://a --transport sink:messages --alarm-transport "
	b.run(0, check+"sink:alarms")
	assert.Contains(t, b.run(2, check+"sink:messages"), "is also a destination of messages")
}

func TestDemoTakesTheFlagsOfAStore(t *testing.T) {
	t.Parallel()
	store := withFlags(scratchStore(), driverkit.Flag{Name: "password", Kind: driverkit.Secret}, driverkit.Flag{Name: "area", NoDemo: true})
	open := store.OpenStore
	store.OpenStore = func(req driverkit.StoreRequest) (*driverkit.Store, error) {
		if req.Flags["password"] != "let-me-in" {
			return nil, evtoutbox.BadSetting("password", "is wrong")
		}
		return open(req)
	}
	b := build{t, []driverkit.Driver{store}}
	b.run(0, "demo --store memory://a --password-file", fileOf(t, "let-me-in"))
	assert.Contains(t, b.run(2, "demo --store memory://a --area a"), "no flag --area")
}

func TestDemoNamesWhatABrokersDriverLacks(t *testing.T) {
	t.Parallel()
	broker := sink()
	broker.HasStreams = true
	broker.Embed = func(string) (*driverkit.Embedded, error) { return new(driverkit.Embedded), nil }
	b := build{t, []driverkit.Driver{scratchStore(), broker}}
	assert.Contains(t, b.run(1, "demo --store memory://a --transport sink:a"), "has no Streams")
	assert.Contains(t, b.run(1, "demo --store memory://a"), "needs a Transport, Streams, Stop and Start")
}

func TestMistakesKeepTheirFlagsAndRemedies(t *testing.T) {
	t.Parallel()
	b, junk := build{t, drivers}, fileOf(t, "junk")
	store := " --store " + outboxWith(t, "{}")
	check := "check" + store + " --transport "

	// A file that is missing may turn up, so it must not hide a flag that can never work.
	assert.Contains(t, b.run(2, check+"http://127.0.0.1:1 --tls --bearer-token-file", junk+".missing"), "--tls flags cannot be used")
	assert.Contains(t, b.run(1, check+"nats://127.0.0.1:1 --nats-creds", junk), "the file of nats-creds lacks")
	assert.Contains(t, b.run(2, "EVTOUTBOX_BEARER_TOKEN=a EVTOUTBOX_BEARER_TOKEN_FILE=b "+check+"http://127.0.0.1:1"), "variable")
	assert.Contains(t, b.run(2, "enqueue --topic a --payload b --max-message-bytes 10"+store), "the limit is 10")
	assert.Contains(t, b.run(2, "enqueue --topic a"+store, "--payload", strings.Repeat("b", 1<<20)), "the limit is 983040")
	for text, want := range map[string]string{
		"poll: 1s\n\u00a0\u00a0lease: 9s\n": "line 2: .*non-breaking space",
		"poll: 1s\nlease:9s\nrate: 1/s\n":   "line 2: .*a space after the colon",
		"poll: 1s\nlease: \"9s\nrate: 1\n":  "line 2: .*quotes and brackets are closed",
	} {
		assert.Regexp(t, want, b.run(2, "check --config", fileOf(t, text)))
	}
}

func TestEachCommandOnTheLeastStoreSaysOnlyWhatIsSo(t *testing.T) {
	t.Parallel()
	b := build{t, []driverkit.Driver{altered(drivertest.Memory(), func(s *driverkit.Store) { *s = driverkit.Store{Store: bareStore{s.Store}} }), sink()}}
	const store = "EVTOUTBOX_STORE=memory://a "
	for _, line := range []string{
		"status --watch", "list", "show a", "purge", "retry a", "cancel a", "discard a", "replay a", "pause --topic a", "resume --topic a",
	} {
		assert.Contains(t, b.run(1, store+line), "does not implement AdminStore", line)
	}
	checked := b.run(0, store+"check --transport sink:a")
	assert.Contains(t, checked, "is usable")
	assert.NotContains(t, checked, "format", "it reports none")

	relay := b.start(store + "relay --transport sink:a --alarm-transport stdout: --listen 127.0.0.1:0 --dashboard-actions")
	relay.serves("readyz", http.StatusOK, "ready")
	relay.serves("metrics", http.StatusOK, "# TYPE")
	relay.stop()
}
