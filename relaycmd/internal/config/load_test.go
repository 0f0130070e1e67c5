package config_test

import (
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/evtoutbox/outbox/relaycmd/internal/config"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
	"github.com/evtoutbox/outbox/relaycmd/internal/drivertest"
	webhook "github.com/evtoutbox/outbox/transports/webhook/driver"
)

const hidden = "Zq7x"

func loader(t *testing.T, file string, args ...string) (*config.Loader, error) {
	t.Chdir(t.TempDir())
	require.NoError(t, os.WriteFile("relay.yaml", []byte(file), 0o600))
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	drivers := connect.NewDrivers(io.Discard, drivertest.Memory(), webhook.Driver())
	config.AddRelayFlags(flags, drivers)
	require.NoError(t, flags.Parse(append(args, "--config", "relay.yaml")))
	return config.NewLoader(flags, drivers, func(name string) string {
		if name == "UNSET" {
			return ""
		}
		return "<" + name + ": #>"
	})
}

func load(t *testing.T, file string, args ...string) (*config.Daemon, error) {
	l, err := loader(t, file, args...)
	if err != nil {
		return nil, err
	}
	return l.Daemon()
}

const twoOutboxes = `max-failures: 10
lease: 10s
x-secure: &secure
  tls: true
  transport: nats://base
outboxes:
  shop:
    store-file: shop.url
    backoff-min: 2s
    routes:
      - topic: orders.*
        <<: *secure
        transport: nats://orders
        bearer-token: ${TOKEN}$${kept}$1
        max-failures: 3
    transport: nats://rest
  mail:
    store: sqlite:mail.db
    lease: 20s
    transport: nats://mail
`

func TestEachLayerOverridesTheOneAbove(t *testing.T) {
	d, err := load(t, twoOutboxes)
	require.NoError(t, err)
	shop, mail := d.Outboxes[0], d.Outboxes[1]
	assert.Equal(t, []time.Duration{10 * time.Second, 20 * time.Second}, []time.Duration{shop.Relay.Lease, mail.Relay.Lease})
	assert.Equal(t, config.Retry{Min: 2 * time.Second, Max: 15 * time.Minute, MaxFailures: 3}, shop.Routes[0].Retry)
	orders, rest := shop.Routes[0].Transport, shop.Routes[1].Transport
	assert.Equal(t, []any{"nats://orders", true, "<TOKEN: #>${kept}$1"}, []any{orders.URL.Value, orders.TLS.Enabled, orders.Option("bearer-token").Value})
	assert.Equal(t, connect.Secret{Value: "nats://rest"}, rest.URL)
	rest.URL = connect.Secret{}
	assert.False(t, rest.IsSet(), "a destination inherits nothing")
	assert.Equal(t, 10, shop.Routes[1].Retry.MaxFailures)

	d, err = load(t, twoOutboxes, "--outbox", "shop", "--store", "sqlite:other.db", "--max-failures", "7", "--transport", "stdout:")
	require.NoError(t, err)
	require.Len(t, d.Outboxes, 1)
	shop = d.Outboxes[0]
	assert.Equal(t, connect.Secret{Value: "sqlite:other.db"}, shop.Store.URL)
	assert.Equal(t, 7, shop.Routes[0].Retry.MaxFailures)
	assert.Equal(t, "nats://orders stdout:", shop.Routes[0].Transport.URL.Value+" "+shop.Routes[1].Transport.URL.Value)

	_, err = load(t, twoOutboxes, "--store", "sqlite:other.db")
	assert.ErrorContains(t, err, "would apply to each")
	_, err = load(t, twoOutboxes, "--outbox", "shpo")
	assert.ErrorContains(t, err, "did you mean shop?")
}

func TestAStoreNeedsNoneOfTheDestinationsVariables(t *testing.T) {
	l, err := loader(t, "store: sqlite:a.db\ntransport: ${UNSET}")
	require.NoError(t, err)
	outbox, err := l.Store()
	require.NoError(t, err)
	assert.Equal(t, "sqlite:a.db", outbox.Store.URL.Value)
}

func TestSubscriptionsInheritAsRoutesDo(t *testing.T) {
	const file = "store: a\nmax-failures: 7\nsubscriptions:\n  partner: {topic: orders.*, transport: '${URL}', rate: 10/s}"
	d, err := load(t, file)
	require.NoError(t, err)
	sub := d.Outboxes[0].Subscriptions[0]
	assert.Equal(t, []any{"partner", "orders.*", 7, 10.0}, []any{sub.Name, sub.Topic, sub.Retry.MaxFailures, sub.Rate})

	l, err := loader(t, strings.Replace(file, "URL", "UNSET", 1))
	require.NoError(t, err)
	stores, err := l.Stores()
	require.NoError(t, err)
	assert.Equal(t, sub.Stored(), stores[0].Subscriptions[0].Stored())
}

func TestFilesAsPeopleSaveThemReadTheSame(t *testing.T) {
	want, err := load(t, twoOutboxes)
	require.NoError(t, err)
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(twoOutboxes)
	require.NoError(t, err)
	for name, file := range map[string]string{
		"BOM and CRLF":   "\ufeff" + strings.ReplaceAll(twoOutboxes, "\n", "\r\n"),
		"UTF-16":         wide,
		"empty document": twoOutboxes + "---\n",
		"values":         strings.NewReplacer(": 10\n", ": 010\n", ": 3\n", `: "3"`+"\n", "true", "Yes").Replace(twoOutboxes),
		"keys":           strings.NewReplacer("max-failures", "MAX_FAILURES", "backoff-min", "backoffMin", "outboxes", "Outboxes").Replace(twoOutboxes),
	} {
		got, err := load(t, file)
		require.NoError(t, err, name)
		assert.Equal(t, want, got, name)
	}
}

func TestMistakesNameTheirLineAndNoSecret(t *testing.T) {
	for file, want := range map[string]string{
		"":                                  "has no settings",
		"store: a\nleese: 1s":               `line 2: the top level has no key "leese"; did you mean lease?`,
		"poll_interval: 1s":                 "did you mean poll?",
		"Zq7x: 1":                           "line 1: the top level has no key;",
		"store: a\nlease: 30":               "line 2: lease must be a duration with a unit, such as 500ms, 30s, 1h30m, 3d or 2w; did you mean 30s?",
		"retention: 7 dayz":                 "did you mean days?",
		"store: a\nlease: 1ms":              "line 2: lease is 1ms; give at least 100ms",
		"store: a\nbackoff-min: 1h":         "line 2: backoff-max is 15m0s",
		"max-failures: Zq7x":                "line 1: max-failures must be a whole number",
		"migrate: ture":                     "did you mean true?",
		"log-level: warning":                "did you mean warn?",
		"store:":                            "line 1: store has no value",
		"store: [Zq7x]":                     "takes one value",
		"store:Zq7x":                        "a space after each colon",
		"store: ${UNSET}":                   "line 1: store needs the variable UNSET",
		"store: ${Zq7x":                     "not of the form ${NAME}",
		"a: b\nbearer-token: *Zq7x\nc: d":   "line 2: this is not valid YAML",
		"bearer-token: !Zq7x a":             "put it in quotes",
		"table: “orders”":                   "curly quotes",
		"table: caf\xe9":                    "line 1: this is not valid YAML",
		"store: a\ntransport: stdout:":      "line 2: this is not valid YAML",
		"lease: 1s\nLease: 2s":              "line 2: the key \"Lease\" is also on line 1",
		"store: a\n---\nstore: b":           "line 2: a second document",
		"outboxes:\n\ta: {}":                "line 2: this is not valid YAML",
		"outboxes:\n\u00a0 a: {}":           "line 1: outboxes must be followed",
		"outboxes:\n- name: a":              "with no dash",
		"outboxes:\n  a/b: {}":              "line 2: an outbox's name",
		"outboxes:\n  a: {}\nstore: b":      "line 3: store belongs in an outbox",
		"outboxes:\n  a: {listen: b}":       "line 2: listen belongs in the top level",
		"```yaml\nstore: a\n```":            "line 1: this is not valid YAML",
		"&a {<<: *a}":                       "circle",
		"routes:\n- topic: *":               "line 2: this is not valid YAML",
		"routes:\n- transport: a":           "line 2: the route has no topic",
		"routes:\n- topic: a*\n- topic: ab": `line 3: topic "ab" can never match`,

		"store: a\nrate: Zq7x":                   "line 2: rate must be a number for each second, minute, hour or other duration, such as 20/s",
		"routes:\n- {topic: a, rate: 0/s}":       "line 2: rate must be above zero",
		"routes:\n- {topic: a, concurrency: -1}": "line 2: concurrency is -1",

		"subscriptions:\n- topic: a":                    "line 1: subscriptions must be followed",
		"subscriptions:\n  Big: {topic: a}":             "line 2: a subscription's name",
		"subscriptions:\n  a: {transport: b}":           "line 2: the subscription has no topic",
		"subscriptions:\n  a: {topic: a.>}":             "line 2: topic \"a.>\" ends in a broker's wildcard",
		"transport: b\nsubscriptions:\n  a: {topic: a}": "line 1: an outbox with subscriptions takes no routes",
		"total-in-flight: -1":                           "line 1: total-in-flight is -1",

		"max-in-flight: 5\nroutes:\n- {topic: a, max-in-flight: 9}": "line 1: max-in-flight is 5, and the routes need at least 9",
	} {
		t.Run(want, func(t *testing.T) {
			_, err := load(t, file)
			require.ErrorIs(t, err, connect.ErrMisuse)
			assert.Contains(t, err.Error(), want)
			assert.NotContains(t, err.Error(), hidden)
		})
	}
}
