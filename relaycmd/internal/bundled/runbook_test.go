package bundled_test

import (
	"cmp"
	"fmt"
	"net/http"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
)

// TestRunbookBadDeploy runs the commands in docs/runbook.md as they are printed there.
func TestRunbookBadDeploy(t *testing.T) {
	t.Parallel()
	failing, err := strconv.Atoi(cmp.Or(os.Getenv("EVTOUTBOX_TEST_BAD_DEPLOY"), "1200"))
	require.NoError(t, err)
	t.Run("ordered/keys are held", func(t *testing.T) { badDeploy(t, failing, failing, failing/4) })
	t.Run("ordered/keys move on", func(t *testing.T) { badDeploy(t, failing, failing/40, 0, "--skip-abandoned") })
}

func badDeploy(t *testing.T, failing, keys, followers int, relayFlags ...string) {
	var lines []string
	want := map[string][]string{}
	for n := range failing + followers {
		key := fmt.Sprint("customer-", n%keys)
		lines = append(lines, fmt.Sprintf(`{"topic":"orders.placed","key":%q,"payload":%d}`, key, n))
		want[key] = append(want[key], strconv.Itoa(n))
	}
	store := filled(t, pgtest.Database(t), lines...)
	consumer, pager := newEndpoint(t, http.StatusUnprocessableEntity), newEndpoint(t, 0)
	relay := start(t, append([]string{"relay", "--store", store, "--transport", consumer.URL, "--alarm-transport", pager.URL}, relayFlags...)...)
	for abandoned := 0; abandoned < failing; abandoned = min(abandoned+400, failing) { // Each wait has its own patience.
		relay.until(func() bool { return int(consumer.refused.Load()) >= min(abandoned+400, failing) })
	}
	relay.until(func() bool { return int(status(t, store)["abandoned"]) == failing })

	var printed, progress strings.Builder
	for _, args := range runbookCommands(t, "A bad deploy made many messages fail") {
		if args[0] == "resume" {
			require.Empty(t, consumer.requests(), "the topic is paused")
			require.EqualValues(t, failing, consumer.refused.Load())
			consumer.refusal.Store(0)
		}
		c := run(t, 0, append(args, "--store", store)...)
		printed.WriteString(c.stdout.String())
		progress.WriteString(c.stderr.String())
	}
	require.Equal(t, failing >= 1000, strings.Contains(progress.String(), "Retried 1000 so far"))
	require.Regexp(t, fmt.Sprintf(`\n%d +.*%s(?s:.*)Would retry %[1]d messages.\nRetried %[1]d messages.\nResumed orders.placed`, failing, refusalText), printed.String())
	for arrived := 0; arrived < len(lines); arrived += 400 {
		relay.until(consumer.has(min(arrived+400, len(lines))))
	}
	relay.drains(store)
	got := map[string][]string{}
	for _, r := range consumer.requests() {
		got[r.Get("Outbox-Key")] = append(got[r.Get("Outbox-Key")], r.body)
	}
	require.Equal(t, want, got)

	reported := 0
	for _, alarm := range pager.requests() {
		reported += decode[struct{ Count int }](t, alarm.body).Count
	}
	require.Equal(t, failing, reported)
	require.Less(t, len(pager.requests()), 10)
	t.Logf("%d abandoned messages made %d alarms", failing, len(pager.requests()))
}

func runbookCommands(t *testing.T, heading string) (commands [][]string) {
	runbook, err := os.ReadFile(root + "/docs/runbook.md")
	require.NoError(t, err)
	_, section, found := strings.Cut(string(runbook), "\n## "+heading+"\n")
	require.True(t, found)
	section, _, _ = strings.Cut(section, "\n## ")
	for line := range strings.Lines(section) {
		command, isCommand := strings.CutPrefix(strings.TrimSpace(line), "evtoutbox ")
		if !isCommand {
			continue
		}
		var args []string
		for i, part := range strings.Split(command, "'") {
			if i%2 == 1 {
				args = append(args, part)
			} else {
				args = append(args, strings.Fields(part)...)
			}
		}
		commands = append(commands, args)
	}
	return commands
}
