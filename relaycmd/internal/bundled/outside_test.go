package bundled_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/relaycmd/internal/cli"
	"github.com/evtoutbox/outbox/relaycmd/internal/drivertest"
	sqlite "github.com/evtoutbox/outbox/stores/sqlite/driver"
)

// build runs the command line with drivers that the binary has never heard of.
type build struct {
	t       *testing.T
	drivers []driverkit.Driver
}

func (b build) start(line string, more ...string) *command {
	return startIn(b.t, cli.Process{Drivers: b.drivers, Stdin: strings.NewReader("")}, append(strings.Fields(line), more...)...)
}

func (b build) run(code int, line string, more ...string) string {
	b.t.Helper()
	return b.start(line, more...).exits(code).String()
}

// altered is the driver, with a change to each store that it opens.
func altered(driver driverkit.Driver, change func(*driverkit.Store)) driverkit.Driver {
	open := driver.OpenStore
	driver.OpenStore = func(req driverkit.StoreRequest) (*driverkit.Store, error) {
		store, err := open(req)
		if err == nil {
			change(store)
		}
		return store, err
	}
	return driver
}

// pigeons is a transport's driver. It refuses the topic "heavy", and any key but "let-me-in".
type pigeons struct{ carried sync.Map }

const loftsWords = "what the loft said"

var errGrounded = errors.New("grounded, " + loftsWords)

func (p *pigeons) driver() driverkit.Driver {
	return driverkit.Driver{
		Name: "pigeons", Schemes: []string{"pigeon"}, Form: "pigeon://LOFT",
		Flags: []driverkit.Flag{
			{Name: "loft-key", Kind: driverkit.Secret, Usage: "the loft's `KEY`"},
			{Name: "ring", Field: "Ring", Usage: "a `MARK` for each message"},
		},
		Classify: func(err error) (cause driverkit.Cause) {
			if errors.Is(err, errGrounded) {
				cause.Text = "no pigeon flies"
			}
			return cause
		},
		OpenTransport: func(req driverkit.TransportRequest) (*driverkit.Transport, error) {
			if len(req.Flags["ring"]) > 3 {
				return nil, evtoutbox.BadSetting("Ring", "is too long")
			}
			return &driverkit.Transport{Transport: evtoutbox.TransportFunc(func(_ context.Context, msg evtoutbox.ClaimedMessage) error {
				switch key := req.Flags["loft-key"]; {
				case key != "let-me-in":
					return evtoutbox.Unavailable(fmt.Errorf("%w, for the key %s", errGrounded, key))
				case msg.Topic == "heavy":
					return evtoutbox.Permanent(errors.New("too heavy"))
				}
				p.carried.Store(msg.ID, req.Flags["ring"])
				return nil
			})}, nil
		},
	}
}

func TestHelpAndErrorsKnowOnlyTheDriversGiven(t *testing.T) {
	t.Parallel()
	b := build{t, []driverkit.Driver{drivertest.Memory(), new(pigeons).driver()}}
	for _, cmd := range cli.Commands(b.drivers...) {
		assert.NotRegexp(t, `(?i)postgres|mongo|sqlite|nats|kafka|amqp|--tls`, b.run(0, cmd.Name()+" --help"), cmd.Name())
	}
	assert.Regexp(t, `(?s)pigeon://LOFT or stdout:.*--loft-key-file.*--ring MARK +for pigeons`, b.run(0, "relay --help"))

	const relay = "relay --store memory://a --transport "
	for line, want := range map[string]string{
		"status --store sqlite:app.db":                "give memory://NAME",
		"status --store memory://a --schema s":        "no flag --schema",
		"demo":                                        "--store is required",
		relay + "pidgeon://a":                         "did you mean pigeon?",
		relay + "stdout: --ring a":                    "--ring is only for pigeons",
		relay + "pigeon://a --ring long":              "--ring is too long",
		"EVTOUTBOX_RING=long " + relay + "pigeon://a": "--ring is too long",
		relay + "stdout: --alarm-transport pigeon://a --alarm-ring long": "--alarm-ring is too long",
	} {
		assert.Contains(t, b.run(2, line), want, line)
	}
	file := fileOf(t, "store: memory://a\nroutes:\n- topic: a\n  transport: pigeon://a\n  ring: long\n")
	assert.Contains(t, b.run(2, "check --config", file), file+", line 5: ring is too long")
}

func TestCommandsWorkAroundOutsideDrivers(t *testing.T) {
	t.Parallel()
	flock := new(pigeons)
	b := build{t, []driverkit.Driver{drivertest.Memory(), flock.driver()}}
	const store = " --store memory://shop "
	for _, id := range []string{"a", "b", "c", "heavy"} {
		b.run(0, "enqueue --payload {} --id "+id+" --topic "+id+store)
	}
	assert.Regexp(t, `skipped +outbox +destination pigeon://loft: not contacted`, b.run(0, "check --transport pigeon://loft"+store))

	key := fileOf(t, "Secret-0ld")
	relay := b.start("relay --transport pigeon://loft --ring r --poll 20ms --dashboard-token t0ken --listen 127.0.0.1:0"+store, "--loft-key-file", key)
	for _, id := range []string{"d", "e", "f", "g"} {
		b.run(0, "enqueue --payload {} --topic a --id "+id+store)
	}
	relay.serves("readyz", http.StatusServiceUnavailable, "no pigeon flies")
	assert.NotContains(t, relay.openPages(), loftsWords)

	overwrite(t, key, "let-me-in")
	relay.until(func() bool { return strings.Contains(b.run(0, "status --json"+store), `"abandoned":1`) })
	relay.until(func() bool { ring, _ := flock.carried.Load("g"); return ring == "r" })
	_, page := fetch(t, http.MethodGet, relay.url()+"message?id=heavy", "Authorization", "Bearer t0ken")
	assert.Contains(t, page, "too heavy")
	assert.NotContains(t, relay.stop().String(), "Secret-0ld")
	assert.Contains(t, b.run(0, "discard heavy --yes"+store), "Discarded 1 message")
}

// bareStore has none of the optional abilities.
type bareStore struct{ evtoutbox.Store }

func TestWhatADriverLacksIsNamedAndTheRestWorks(t *testing.T) {
	t.Parallel()
	var enqueue driverkit.Transact
	b := build{t, []driverkit.Driver{altered(drivertest.Memory(), func(s *driverkit.Store) {
		if enqueue == nil {
			enqueue = s.Transact
		}
		*s = driverkit.Store{Store: bareStore{s.Store}}
	})}}
	const store = "EVTOUTBOX_STORE=memory://shop "
	assert.Contains(t, b.run(0, store+"check --transport stdout:"), "this store has none, so the relay polls")
	for line, want := range map[string]string{
		"migrate": "no method Migrate", "relay --migrate --transport stdout:": "no method Migrate", "migrate --print": "no Migrations",
		"enqueue --topic a --payload b": "no Transact", "status": "AdminStore", "demo": "no Drop", "conform -- go": "no Drop",
	} {
		assert.Contains(t, b.run(1, store+line), want, line)
	}

	require.NoError(t, enqueue(t.Context(), func(enqueue driverkit.Enqueue) error {
		_, err := enqueue(t.Context(), evtoutbox.Message{ID: "first", Topic: "a"})
		return err
	}))
	relay := b.start(store + "relay --transport stdout: --listen 127.0.0.1:0")
	relay.prints(`"id":"first"`)
	relay.serves("readyz", http.StatusOK, "ready")
	relay.serves("", http.StatusNotImplemented, "AdminStore")
	relay.stop()
}

type migratedStore struct{ evtoutbox.Store }

func (migratedStore) Migrate(context.Context) error { return nil }

func TestDemoNeedsNoBundledDriver(t *testing.T) {
	t.Parallel()
	var dropped []string
	b := build{t, []driverkit.Driver{altered(drivertest.Memory(), func(s *driverkit.Store) {
		s.Store, s.Drop = migratedStore{s.Store}, func(_ context.Context, prefix string) error {
			dropped = append(dropped, prefix)
			return nil
		}
	})}}
	told := b.run(0, "demo --store memory://shop")
	assert.Regexp(t, `(?s)a list in memory.*only noted in memory.*4 messages are waiting.*delivered to the stream +8\n`, told)
	require.Len(t, dropped, 2, "to try it, and to clear away")
	assert.Contains(t, told, "all begin with "+dropped[1])
}

func TestConformNeedsOnlyADriversTransactions(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("it starts the relay through env")
	}
	t.Parallel()
	b := build{t, []driverkit.Driver{altered(sqlite.Driver(), func(s *driverkit.Store) { s.Conform = driverkit.Conform{} })}}
	verdicts := b.run(0, "conform --json --rules faithful,bounded,wire --store", sqliteURL(t), "--", "env", asProgramVariable+"=1", must(os.Executable()), "relay")
	for rule, verdict := range map[string]string{"faithful": "passed", "wire": "passed", "bounded": "unchecked"} {
		assert.Regexp(t, `"rule": ?"`+rule+`",\s*"verdict": ?"`+verdict+`"`, verdicts)
	}
}

func TestDriversThatCannotMakeABinaryPanic(t *testing.T) {
	t.Parallel()
	store, transport := drivertest.Memory(), new(pigeons).driver()
	rival := transport
	rival.Schemes, rival.Flags = []string{"dove"}, []driverkit.Flag{{Name: "loft-key"}}
	for want, given := range map[string][]driverkit.Driver{
		"none of the drivers is for a store": {transport},
		`has the scheme "memory"`:            {store, store},
		"of another kind":                    {store, transport, rival},
		"needs a Name":                       {store, {}},
		"needs one of OpenStore":             {{Name: "a", Form: "a:", Schemes: []string{"a"}}},
	} {
		func() {
			defer func() { assert.Contains(t, recover(), want) }()
			cli.Commands(given...)
		}()
	}
}
