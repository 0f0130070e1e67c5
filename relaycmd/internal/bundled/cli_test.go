package bundled_test

import (
	"os"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/relaycmd/internal/cli"
)

// hidden is short, so that only care keeps it out of a message, not the filter.
const hidden = "Zq7x"

func TestMisuseExitsTwoWithTheCauseAndNoSecret(t *testing.T) {
	t.Chdir(t.TempDir())
	const relay = "relay --migrate --store sqlite:app.db --transport "
	for line, cause := range map[string]string{
		"stauts":                             "did you mean status?",
		"completion tcsh":                    "needs a shell",
		"completion bash Zq7x":               "takes only flags",
		"help nonsense":                      "unknown command",
		"postgres://u:Zq7x@127.0.0.1/db":     "must be a command",
		"status":                             "--store is required",
		"status --store":                     "--store needs a value",
		"status postgres://u:Zq7x@127.0.0.1": "takes only flags",
		"status --stor=Zq7x":                 "no flag --stor",
		"status -store=Zq7x":                 "two dashes",
		"status ---store=Zq7x":               "two dashes",
		"EVTOUTBOX_JSON=Zq7x status":         "EVTOUTBOX_JSON must be true or false",

		"status --store password=Zq7x":                                         "sqlite:PATH",
		"status --store oracle://u:Zq7x@127.0.0.1/db":                          "sqlite:PATH",
		"status --store postgres:u:Zq7x@127.0.0.1/db":                          "postgres://",
		"status --store postgres://u:Zq7x%zz@127.0.0.1/db":                     "%25",
		"status --store postgres://u:12/Zq7x@127.0.0.1/db":                     "%2F",
		"status --store postgres://u:a@b/Zq7x@127.0.0.1/db":                    "%2F",
		"status --store postgres://u:12#Zq7x@127.0.0.1/db":                     "%23",
		"status --store postgres://u:12?Zq7x=@127.0.0.1/db":                    "%3F",
		"status --store postgres://u:Zq7x/db":                                  "HOST:PORT",
		"status --store postgres://127.0.0.1:99999/db":                         "65535",
		"status --store postgres://127.0.0.1/db?sslpassword=Zq7x&sslmode=nope": "sslmode",
		"status --store mongodb://u:Zq7x@127.0.0.1":                            "names no database",
		"status --store mongodb://u:Zq7x@127.0.0.1/db?directConnection=nope":   "check its option",
		"migrate --store sqlite:":                                              "path of a file",
		"migrate --store sqlite:app.db?key=Zq7x":                               `setting "key"`,
		"migrate --store sqlite:app.db --table sqlite_x":                       "reserved",
		"migrate --store sqlite:app.db --schema s":                             "only for PostgreSQL",
		"migrate --store sqlite:app.db --store-file f":                         "give one",

		"relay --migrate --store sqlite:app.db":                              "--transport is required",
		relay + "stdout: --lease 30":                                         "--lease must be a duration",
		relay + "stdout: --lease 0":                                          "at least 100ms",
		relay + "stdout: --retention -1s":                                    "--retention is -1s",
		relay + "stdout: --backoff-min 1h":                                   "--backoff-max is 15m0s; give at least 1h",
		relay + "stdout: --max-failures Zq7x":                                "whole number",
		relay + "stdout: --wake-url postgres://127.0.0.1/db":                 "only for PostgreSQL",
		relay + "stdout:file":                                                "redirect",
		relay + "nats://":                                                    "no host",
		relay + "nats://127.0.0.1/orders":                                    "no path",
		relay + "nats://Zq7x/a@127.0.0.1":                                    "%2F",
		relay + "nats://u:Zq7x@127.0.0.1 --bearer-token Zq7x":                "one login",
		relay + "nats://127.0.0.1 --tls-cert f":                              "give both",
		relay + "http://127.0.0.1/Zq7x --tls":                                "--tls flags cannot be used",
		relay + "http://127.0.0.1/Zq7x --webhook-secret Zq7x":                `--webhook-secret has a secret (number 1) that is not "whsec_"`,
		"status --store postgres://127.0.0.1/shop?sslmode=Zq7x":              "verify-full",
		"status --inbox":                                                     "give the inbox's name as --table",
		"retry --collection Zq7x":                                            "give the collection's name as --table",
		relay + "kafka://127.0.0.1 --sasl-password Zq7x":                     "--sasl-user",
		relay + "kafka://u:Zq7x@127.0.0.1 --sasl-mechanism Zq7x":             "scram-sha-256",
		relay + "kafka://u:Zq7x@127.0.0.1 --sasl-mechanism scram-sha-521":    "did you mean scram-sha-512?",
		relay + "amqp://u:Zq7x@127.0.0.1/?heartbeat=nope":                    "heartbeat",
		relay + "stdout: --listen 9464":                                      "HOST:PORT",
		relay + "stdout: --listen :0 --dashboard-actions":                    "without a token",
		relay + "stdout: --listen 127.0.0.1:0 --dashboard-hosts ops.example": "needs --dashboard-token",
		relay + "stdout: --dashboard-actions":                                "needs --listen",
		relay + "stdout: --log-format jsno":                                  "did you mean json?",
		relay + "stdout: --alarm-transport stdout:":                          "would silence the alarm",
		relay + "stdout: --alarm-transport Zq7x":                             "--alarm-transport is not a kind of URL",
		relay + "stdout: --cloudevents-type-prefix a":                        "--cloudevents-source is",
		"retry --store sqlite:app.db":                                        "say which messages",
		"retry --store sqlite:app.db --status pending":                       "must be abandoned or retrying",
		"discard --store sqlite:app.db --topic= --key k":                     "--topic is empty",
		"list --store sqlite:app.db --status abandon":                        "did you mean abandoned?",
		"list --store sqlite:app.db --since 2026-01-05":                      "with its zone",
		"pause --store sqlite:app.db":                                        "say which topic",
		"demo --serve --listen :0":                                           "must be on loopback",
		"demo --transport stdout:":                                           "nats://",
	} {
		t.Run(line, func(t *testing.T) {
			c := run(t, 2, strings.Fields(line)...)
			assert.Contains(t, c.stderr.String(), cause)
			assert.NotContains(t, c.stderr.String(), hidden)
			assert.Empty(t, c.stdout.String())
		})
	}
	made, err := os.ReadDir(".")
	require.NoError(t, err)
	require.Empty(t, made)
}

func TestHelpShowsNoVariable(t *testing.T) {
	for _, name := range []string{"demo", "migrate", "relay", "status"} {
		c := run(t, 0, "EVTOUTBOX_STORE=sqlite:"+hidden, "EVTOUTBOX_BEARER_TOKEN="+hidden, name, "--help")
		require.Contains(t, c.stdout.String(), "--store URL")
		require.NotContains(t, c.String(), hidden)
		require.Equal(t, c.stdout.String(), run(t, 0, "help", name).stdout.String())
	}
}

func TestEveryCommandsHelpHasExamplesAndAllItsFlags(t *testing.T) {
	for _, cmd := range cli.Commands(drivers...) {
		if cmd.Name() == "completion" {
			continue // Its help is cobra's.
		}
		help := run(t, 0, cmd.Name(), "--help").stdout.String()
		assert.Regexp(t, `Examples:\n  evtoutbox `+cmd.Name(), help)
		assert.NotRegexp(t, `\{[a-z]+\}`, help, "a placeholder was not filled in")
		cmd.Flags().VisitAll(func(flag *pflag.Flag) {
			assert.True(t, flag.Hidden || strings.Contains(help, " --"+flag.Name+" "), "%s --%s", cmd.Name(), flag.Name)
		})
	}
}

func TestVersion(t *testing.T) {
	require.Regexp(t, `^evtoutbox \S+ go1\.\S+ \w+/\w+\n$`, run(t, 0, "version").stdout.String())
}

func TestFlagsOverrideVariablesAndFilesAreReadAsSaved(t *testing.T) {
	store := outboxWith(t, "")
	require.Contains(t, run(t, 0, "EVTOUTBOX_STORE="+store, "EVTOUTBOX_JSON=true", "status").stdout.String(), `"pending":1`)
	run(t, 0, "EVTOUTBOX_STORE=nonsense", "EVTOUTBOX_STORE_FILE=nonsense", "status", "--store", store)
	run(t, 0, "EVTOUTBOX_STORE_FILE="+fileOf(t, "\ufeff"+store+"\r\n"), "status")
	require.Contains(t, run(t, 1, "status", "--store-file", fileOf(t, "\n")).stderr.String(), "is empty")
	require.NotContains(t, run(t, 1, "status", "--store-file", hidden).String(), hidden)
}
