//go:build unix

package conform

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/evtoutbox/outbox/internal/testkit"
)

func TestOurRelayConforms(t *testing.T) {
	t.Parallel()
	cases := sideBySide(t)
	defer cases.Wait()
	for name, open := range map[string]func(*testing.T) database{"postgres": postgresDatabase, "mysql": mysqlDatabase, "mongodb": mongoDatabase, "sqlite": sqliteDatabase} {
		cases.run(name, func(t *testing.T) {
			want := map[string][]string{
				"passed": strings.Fields(`faithful bounded complete exclusive priority ordered scheduled leased fenced counted
					isolated backoff classified outage abandoned independent prompt graceful retained wire`),
				"partial":   {"cancelled", "resilient", "subscribed"},
				"unchecked": {"atomic", "idempotent", "raced", "instant", "shared", "copied"},
			}
			if name == "sqlite" {
				want["passed"] = slices.DeleteFunc(want["passed"], func(rule string) bool { return rule == "complete" })
				want["unchecked"] = []string{"atomic", "idempotent", "complete", "raced", "instant", "shared", "copied"}
			}
			db := open(t)
			cmd := conform(t, db.url, "--json", "--", binary(t), "relay")
			// These would spoil the run if they reached the relay.
			cmd.Env = append(cmd.Environ(), "EVTOUTBOX_NO_NOTIFY=true", "EVTOUTBOX_MIGRATE=true")
			result := run(t, cmd)
			got, _ := result.verdicts(t)
			assert.Equal(t, want, got)
			assert.Zero(t, result.code)
			assert.Empty(t, db.names())
		})
	}
}

func TestTextbookRelayFailsTheRulesThatItLacks(t *testing.T) {
	t.Parallel()
	db := postgresDatabase(t)
	result := run(t, conform(t, db.url, "--json", "--patience", "5s", "--parallel", "12", "--", textbook(t)))
	got, details := result.verdicts(t)
	causes := map[string]string{
		"bounded":     "the message bad was sent once",
		"priority":    "older messages were sent before",
		"ordered":     "out of order",
		"leased":      "take over from a frozen one",
		"counted":     "started 0",
		"isolated":    "abandoned as poison",
		"backoff":     "should",
		"classified":  "should have been abandoned as permanent",
		"outage":      "Retry-After asked for",
		"abandoned":   "should have been abandoned as permanent",
		"independent": "while another key's hung",
		"prompt":      "a commit to wake the relay",
		"graceful":    "without waiting for a publish",
		"subscribed":  "took a message that was meant for one",
		"retained":    "deleted at once",
	}
	assert.Len(t, got["failed"], len(causes))
	for rule, cause := range causes {
		assert.Contains(t, got["failed"], rule)
		assert.Contains(t, details[rule], cause, rule)
	}
	assert.Equal(t, []string{"faithful", "complete", "exclusive", "scheduled", "wire"}, got["passed"])
	assert.Equal(t, []string{"cancelled", "resilient"}, got["partial"])
	assert.Equal(t, []string{"atomic", "idempotent", "fenced", "raced", "instant", "shared", "copied"}, got["unchecked"], "with no lease, there is no claim to lose")
	assert.Equal(t, 1, result.code)
	assert.Contains(t, result.stderr, "does not conform")
	assert.Empty(t, db.names())
}

// With the textbook's own faults, these show that every trial can fail.
func TestEachFurtherFlawIsCaught(t *testing.T) {
	t.Parallel()
	cases := sideBySide(t)
	defer cases.Wait()
	for _, c := range []struct{ flaw, rule, cause string }{
		{"text", "faithful", "the payload of the message binary was changed"},
		{"cursor", "complete", "1 lost (late)"},
		{"no-lock", "exclusive", "sent twice"},
		{"no-schedule", "scheduled", "before its time"},
		{"no-schedule", "cancelled", "the relay had taken it"},
		{"no-fence", "fenced", "still stored its outcome"},
		{"shrugs", "resilient", "exited with 0"},
		{"empty-key", "wire", "no key came with Outbox-Key"},
	} {
		cases.run(c.flaw, func(t *testing.T) {
			result := run(t, conform(t, postgresDatabase(t).url, "--patience", "2s", "--rules", c.rule, "--", textbook(t), c.flaw))
			assert.Regexp(t, "^"+c.rule+" +FAILED ", result.stdout)
			assert.Contains(t, result.stdout, c.cause)
			assert.Equal(t, 1, result.code)
		})
	}
}

// Each of these relays keeps the plainer trials of its rule, which the textbook's does not.
func TestAFailureThatCostsOthersIsCaught(t *testing.T) {
	t.Parallel()
	flawed := testkit.BuildBinary(t, "./testdata/flawed")
	cases := sideBySide(t)
	defer cases.Wait()
	for _, c := range []struct{ flaw, rule, cause string }{
		{"never-clears", "isolated", "though it had reported back"},
		{"two-workers", "isolated", "in flight beside a suspect"},
		{"few-slots", "independent", "while 200 other keys hung"},
		{"queues", "graceful", "requests began after SIGTERM"},
		{"retry-after-stops-all", "outage", "while some had Retry-After"},
		{"hammers", "outage", "a topic that was down got .* 300 topics that were down got "},
		{"wants-a-success", "outage", "answered with rejections"},
	} {
		cases.run(c.flaw, func(t *testing.T) {
			result := run(t, conform(t, postgresDatabase(t).url, "--patience", "5s", "--rules", c.rule, "--", flawed, c.flaw))
			assert.Regexp(t, "^"+c.rule+" +FAILED .*"+c.cause, result.stdout)
			assert.Equal(t, 1, result.code)
		})
	}
}
