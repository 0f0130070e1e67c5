package bundled_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/relaycmd/internal/alarm"
	"github.com/evtoutbox/outbox/relaycmd/internal/cli"
	"github.com/evtoutbox/outbox/relaycmd/internal/config"
	"github.com/evtoutbox/outbox/relaycmd/internal/conform"
)

func TestCommandsAndFlagsAreAsRecorded(t *testing.T) {
	var f facts
	var describe func(name string, cmd *cobra.Command)
	describe = func(name string, cmd *cobra.Command) {
		f.addf("%s", name)
		cmd.Flags().VisitAll(func(flag *pflag.Flag) {
			variable := ""
			if config.HasVariable(flag) {
				variable = ", or " + config.Variable(flag.Name)
			}
			f.addf("%s --%s %s, default %q%s", name, flag.Name, flag.Value.Type(), flag.DefValue, variable)
			if flag.Shorthand != "" {
				f.addf("%s --%s is -%s", name, flag.Name, flag.Shorthand)
			}
			for _, choice := range config.Choices(flag) {
				f.addf("%s --%s takes %s", name, flag.Name, choice)
			}
		})
		for _, sub := range cmd.Commands() {
			describe(name+" "+sub.Name(), sub)
		}
	}
	for _, cmd := range cli.Commands(drivers...) {
		describe(cmd.Name(), cmd)
	}
	for _, rule := range conform.RuleNames() {
		f.addf("conform --rules takes %s", rule)
	}
	f.assertRecorded(t, "flags.txt")
}

func TestConfigKeysAreAsRecorded(t *testing.T) {
	var f facts
	for place, keys := range config.Keys(newConnector().Drivers) {
		for _, key := range keys {
			f.addf("%s: %s", place, key)
		}
	}
	f.assertRecorded(t, "config-keys.txt")
}

// restored returns the URL of a SQLite outbox that has messages in every status.
func restored(t *testing.T) string {
	store, fixtures := sqliteURL(t), must(filepath.Glob(records+"/format-*/sqlite-outbox.sql"))
	must(openSQLite(t, store).ExecContext(t.Context(), read(t, fixtures[len(fixtures)-1])))
	return store
}

func matches(pattern, text string) bool { return regexp.MustCompile(pattern).MatchString(text) }

func process(store, line string) cli.Process {
	return cli.Process{
		Drivers: drivers, Args: strings.Fields(line), Stdin: strings.NewReader(""),
		Getenv: func(name string) string { return map[string]string{"EVTOUTBOX_STORE": store}[name] },
	}
}

func TestExitCodesAndJSONAreAsRecorded(t *testing.T) {
	t.Parallel()
	var f facts
	store := restored(t)
	for _, line := range []string{
		"version", "migrate", "status --max-abandoned 0", "status --max-age 1ms", "status --table absent", "show absent", "retry absent",
		"no-such-command", "status --no-such-flag", "retry", "discard --all", "relay", "check --table absent",
		"status --json", "status --json --details", "list --json", "list --json --payloads",
		"show --json parked-0", "show --json shelved-0", "show --json full", "check --json",
		"enqueue --json --topic orders --payload {}", "pause --json mail orders", "resume --json orders other",
		"retry --json abandoned absent", "discard --json --yes skipped", "cancel --json scheduled", "replay --json retained",
		"purge --json", "purge --table absent", "migrate --print --from 1", "migrate --from 1",
	} {
		var stdout, stderr bytes.Buffer
		p := process(store, line)
		p.Stdout, p.Stderr = &stdout, &stderr
		f.addf("%s: exit %d", line, cli.Run(t.Context(), p))
		if strings.Contains(line, "--json") {
			f.addShapes(t, line, stdout.String())
		}
	}
	f.addShapes(t, "alarm", alarms(t))

	// A run of conform takes long, so its fields are read from the source.
	for _, tag := range regexp.MustCompile(`json:"(\w+)`).FindAllStringSubmatch(read(t, filepath.Join(root, "relaycmd/internal/conform/report.go")), -1) {
		f.addf("conform --json: has %s", tag[1])
	}
	f.assertRecorded(t, "output.txt")
}

// addShapes adds the path and type of each value in some lines of JSON.
func (f *facts) addShapes(t *testing.T, source, lines string) {
	var walk func(path string, value any)
	walk = func(path string, value any) {
		switch value := value.(type) {
		case map[string]any:
			for name, member := range value {
				if strings.HasSuffix(path, ".headers") {
					name = "*"
				}
				walk(path+"."+name, member)
			}
		case []any:
			for _, item := range value {
				walk(path+"[]", item)
			}
		case string:
			if matches(`\.(status|reason|action|verdict|kind)$`, path) {
				f.addf("%s: %s can be %q", source, path, value)
			} else if _, err := time.Parse(time.RFC3339, value); err == nil {
				f.addf("%s: %s is an RFC 3339 time", source, path)
			} else {
				f.addf("%s: %s is a string", source, path)
			}
		case float64:
			f.addf("%s: %s is a number", source, path)
		default:
			f.addf("%s: %s is a %T", source, path, value)
		}
	}
	require.NotEmpty(t, lines, source)
	for line := range strings.Lines(lines) {
		var value any
		require.NoError(t, json.Unmarshal([]byte(line), &value), source)
		walk("", value)
	}
}

// alarms returns the body of an alarm of each kind.
func alarms(t *testing.T) string {
	var bodies strings.Builder
	raiser := alarm.New(alarm.Config{Outbox: "shop", Log: newConnector().Log, Transport: evtoutbox.TransportFunc(func(_ context.Context, msg evtoutbox.ClaimedMessage) error {
		_, err := fmt.Fprintf(&bodies, "%s", msg.Payload)
		return err
	})})
	trouble := alarm.Trouble{Part: "subscription partner", Subscription: "partner", Cause: "refused", Since: time.Now(), Tenants: []string{"shop:a"}}
	raiser.Abandoned("shop:a", evtoutbox.Failure{Message: evtoutbox.ClaimedMessage{Subscription: "partner"}, Abandon: evtoutbox.ReasonPoison})
	raiser.Outage(trouble)
	raiser.Recovered(trouble)
	stopping, stop := context.WithCancel(t.Context())
	stop()
	raiser.Run(stopping)
	return bodies.String()
}

func scratchFile(t *testing.T) *os.File {
	file, err := os.Create(filepath.Join(t.TempDir(), "output"))
	require.NoError(t, err)
	t.Cleanup(func() { _ = file.Close() })
	return file
}
