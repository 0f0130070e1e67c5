package bundled_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/relaycmd/internal/cli"
)

func TestATypoGetsTheNearestName(t *testing.T) {
	t.Parallel()
	store := outboxWith(t, "")
	relay := "relay --store " + store + " --transport "
	file := func(text string) string {
		return "check --config " + fileOf(t, strings.ReplaceAll(text, "$store", store))
	}
	for line, meant := range map[string]string{
		"stauts --store Zq7x":    "status",
		"--store Zq7x stauts":    "status",
		"relya --help":           "relay",
		"--help lsit":            "list",
		"help migarte":           "migrate",
		"Status":                 "status",
		"unsub":                  "unsubscribe",
		"--status":               "status",
		"--versiom":              "--version",
		"completion bsah --help": "bash",
		"help completion bsah":   "bash",

		"status --jsno --help":       "--json",
		"relay --max_failures Zq7x":  "--max-failures",
		"relay --alarm-tls-crt Zq7x": "--alarm-tls-cert",

		"EVTOUTBOX_RETENSION=Zq7x " + relay + "stdout:":  "EVTOUTBOX_RETENTION",
		"EVTOUTBOX_BACKOFFMIN=Zq7x " + relay + "stdout:": "EVTOUTBOX_BACKOFF_MIN",
		"EVTOUTBOX_TABEL=Zq7x status --store " + store:   "EVTOUTBOX_TABLE",

		relay + "stdout: --log-level wran":                                       "warn",
		relay + "stdout: --lease 30":                                             "30s",
		relay + "kafka://127.0.0.1:1 --kafka-compression zsdt":                   "zstd",
		relay + "redis://127.0.0.1:1 --redis-allow unsynced,evicton":             "eviction",
		relay + "kafak://127.0.0.1:1":                                            "kafka",
		relay + "redis://127.0.0.1:1?mastername=Zq7x":                            "master_name",
		relay + "amqps://127.0.0.1:1/?cacertfiel=Zq7x":                           "cacertfile",
		"status --store postgers://u:Zq7x@127.0.0.1:1/db":                        "postgres",
		"status --store mongodb://127.0.0.1:1/db?wtimeoutMS=5&authSorce=Zq7x":    "authSource",
		"status --store postgres://127.0.0.1:1/db?sslcrl=a&sslmod=Zq7x":          "sslmode",
		"status --store mysql://127.0.0.1:1/db?SSL_CA=a&ssl-mdoe=Zq7x":           "ssl-mode",
		"conform --store " + store + " --rules orderd -- true":                   "ordered",
		file("outboxes:\n  shop: {store: $store}\n") + " --outbox shpo":          "shop",
		file("stoer: $store\noutboxes:\n  shop: {store: $store}\n"):              "store, which belongs in an outbox",
		file("store: $store\nsubscriptions:\n  a: {topic: a, transprot: Zq7x}"):  "transport",
		file("outboxes:\n  a:\n    routes:\n    - {topic: a, concurency: Zq7x}"): "concurrency",
	} {
		c := run(t, 2, strings.Fields(line)...)
		assert.Contains(t, c.stderr.String(), "did you mean "+meant+"?", line)
		assert.NotContains(t, c.String(), hidden, line)
		assert.Empty(t, c.stdout.String(), line)
	}
	assert.Contains(t, run(t, 2, "receive", "--help").stderr.String(), `unknown command "receive"`)
	assert.Contains(t, run(t, 2, "status", "--lease", "1s").stderr.String(), "it is for check or relay")
	pattern := strings.Replace(store, "app.db", "*.db", 1)
	assert.Contains(t, run(t, 1, "list", "--store", pattern, "--outbox", "outbox:apq.db").stderr.String(), "did you mean app.db?")
}

func TestHelpAndVersionNeedNoCommand(t *testing.T) {
	t.Parallel()
	assert.Equal(t, run(t, 0, "version").String(), run(t, 0, "EVTOUTBOX_VERSION=1.2", "--version").String())
	assert.Contains(t, run(t, 0, "--help").stdout.String(), "--version")
	assert.Equal(t, run(t, 0).String(), run(t, 0, "-h").String())
	assert.Equal(t, run(t, 0, "status", "--help").String(), run(t, 0, "--help", "status").String())
	assert.Contains(t, run(t, 0, "completion", "--help").stdout.String(), "powershell")
}

func TestOtherVariablesStopNoRelay(t *testing.T) {
	t.Parallel()
	store := outboxWith(t, "")
	silent := []string{
		"EVTOUTBOX_SERVICE_HOST=10.0.0.1", "EVTOUTBOX_SERVICE_PORT=9464", "EVTOUTBOX_SERVICE_PORT_HTTP=9464", "EVTOUTBOX_PORT=tcp://10.0.0.1:9464",
		"EVTOUTBOX_PORT_9464_TCP=tcp://10.0.0.1:9464", "EVTOUTBOX_PORT_9464_TCP_ADDR=10.0.0.1", "EVTOUTBOX_DASHBOARD_SERVICE_HOST=10.0.0.2",
		"EVTOUTBOX_DASHBOARD_PORT=tcp://10.0.0.2:80", "EVTOUTBOX_TEST_SOURCES=installed", "EVTOUTBOX_MAX_AGE=5m", "EVTOUTBOX_RETENSION=", "EVTOUTBOX_STORES=" + store,
	}
	named := []string{"EVTOUTBOX_IMAGE=" + hidden, "EVTOUTBOX_TAG=v1", "EVTOUTBX_LEASE=1m"}
	file := fileOf(t, "store: ${EVTOUTBOX_STORES}\ntransport: 'stdout:'\nlog-format: json\n")
	c := start(t, slices.Concat(silent, named, []string{"relay", "--config", file})...).drains(store)
	var warned []string
	for line := range strings.Lines(c.stderr.String()) {
		if name, ok := decode[map[string]any](t, line)["variable"].(string); ok {
			warned = append(warned, name)
		}
	}
	assert.Equal(t, []string{"EVTOUTBOX_IMAGE", "EVTOUTBOX_TAG", "EVTOUTBX_LEASE"}, warned)
	assert.Contains(t, c.stderr.String(), "did you mean EVTOUTBOX_LEASE?")
	assert.NotContains(t, c.stderr.String(), hidden)
	assert.Empty(t, run(t, 0, slices.Concat(silent, named, []string{"list", "--json", "--config", file})...).stderr.String())
}

func TestAVariableForSomethingElseChangesNoCommand(t *testing.T) {
	t.Parallel()
	store := onTopics(t, "kept", "named")
	run(t, 0, "EVTOUTBOX_DIR=/opt/evtoutbox", "EVTOUTBOX_FORMAT=json", "migrate", "--store", store)
	run(t, 0, "EVTOUTBOX_ID=kept", "discard", "--store", store, "--yes", "named")
	run(t, 2, "EVTOUTBOX_KEY=k", "erase", "--store", store, "--yes")
	assert.Equal(t, []string{"kept"}, listed(t, store))

	paused := func(args ...string) []string {
		printed := run(t, 0, append(args, "--store", store, "--json")...).stdout.String()
		return decode[struct {
			Topics []string `json:"paused_topics"`
		}](t, printed).Topics
	}
	assert.Equal(t, []string{"named"}, paused("EVTOUTBOX_TOPIC=kept", "pause", "named"))
	assert.Equal(t, []string{"kept", "named"}, paused("EVTOUTBOX_TOPIC=kept", "pause"))
	assert.Equal(t, []string{"kept"}, paused("EVTOUTBOX_TOPIC=kept", "resume", "--exact-topic", "named"))
	assert.Empty(t, paused("EVTOUTBOX_TOPIC=other", "resume", "--all"))
}

func TestADurationMeansTheSameEverywhere(t *testing.T) {
	t.Parallel()
	flags := 0
	for _, cmd := range cli.Commands(drivers...) {
		cmd.Flags().VisitAll(func(flag *pflag.Flag) {
			if flag.Value.Type() == "duration" {
				flags++
				require.NoError(t, flag.Value.Set("1w1d"), "%s --%s", cmd.Name(), flag.Name)
				assert.Equal(t, "192h0m0s", flag.Value.String())
			}
		})
	}
	assert.Greater(t, flags, 10)

	store := outboxWith(t, "")
	run(t, 0, "enqueue", "--store", store, "--id", "flag", "--topic", "t", "--payload", "", "--deliver-after", "3d")
	piped(t, `{"id": "line", "topic": "t", "payload": "", "deliver_after": "3d"}`, 0, "enqueue", "--store", store)
	for _, id := range []string{"flag", "line"} {
		shown := decode[struct {
			Due time.Time `json:"deliver_after"`
		}](t, run(t, 0, "show", "--json", "--store", store, id).stdout.String())
		assert.WithinDuration(t, time.Now().Add(72*time.Hour), shown.Due, 10*time.Minute)
	}
	assert.Contains(t, run(t, 0, "list", "--store", store, "--since", "1d").stdout.String(), "orders")
	assert.NotContains(t, run(t, 0, "list", "--store", store, "--before", "2w").stdout.String(), "orders")
	assert.Contains(t, piped(t, `{"topic": "t", "payload": "", "deliver_after": 30}`, 1, "enqueue", "--store", store).stderr.String(), "a duration with a unit")
	run(t, 0, "EVTOUTBOX_RETENTION=2w", "check", "--config", fileOf(t, "store: "+store+"\nbackoff-max: 1d\nrate: 100/1h30m\n"))
}
