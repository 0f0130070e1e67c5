//go:build unix

package conform

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit"
)

var producerRules = strings.Fields("atomic faithful idempotent bounded cancelled priority ordered scheduled seen")

// goProducer runs conform on the Go library, which has the flaw if one is named.
func goProducer(t *testing.T, url, flaw string, flags ...string) outcome {
	t.Helper()
	args := append([]string{"--producer", "--patience", "2m"}, flags...)
	return run(t, conform(t, url, append(args, "--", testkit.BuildBinary(t, "./testdata/producer"), flaw)...))
}

func TestOurProducerConforms(t *testing.T) {
	t.Parallel()
	for name, open := range map[string]func(*testing.T) database{"postgres": postgresDatabase, "mysql": mysqlDatabase, "mongodb": mongoDatabase, "sqlite": sqliteDatabase} {
		t.Run(name, func(t *testing.T) {
			db := open(t)
			result := goProducer(t, db.url, "", "--json")
			got, details := result.verdicts(t)
			assert.Equal(t, map[string][]string{"passed": producerRules}, got)
			assert.Contains(t, details["atomic"], "no transaction was refused")
			assert.NotContains(t, result.stdout, "should")
			assert.Zero(t, result.code)
			assert.Empty(t, db.names())
		})
	}
}

func TestEachBrokenProducerIsCaught(t *testing.T) {
	t.Parallel()
	db := postgresDatabase(t)
	for _, c := range []struct{ flaw, rule, cause string }{
		{"enqueues-outside", "atomic", "a rollback: the message .* would be sent"},
		{"autocommits", "atomic", "with no transaction: the call was accepted"},
		{"binary-as-text", "faithful", "every byte: the payload was changed: from byte 128"},
		{"reads-escapes", "faithful", "JSON with escapes: the payload was changed"},
		{"rewrites-json", "faithful", "JSON .*: the payload was changed"},
		{"trims", "faithful", "the topic .* was stored as"},
		{"hides-duplicates", "idempotent", "receipt 1 says that duplicate is false"},
		{"sorts-receipts", "idempotent", "receipt 1 has the ID"},
		{"one-by-one", "idempotent", "same-call-before.* would be sent"},
		{"one-by-one", "bounded", "same-call-before.* would be sent"},
		{"trims", "bounded", "a topic with a space first: the call was accepted"},
		{"counts-characters", "bounded", "in fewer characters: the call was accepted"},
		{"names-no-field", "bounded", `names the field "message", and not "topic"`},
		{"cancels-outside", "cancelled", "rolled back: the message is gone"},
		{"never-too-late", "cancelled", "the outcomes were"},
		{"drops-priority", "priority", "the priority -32768 was stored as 0"},
		{"sorts-by-id", "ordered", "would be sent before number 1"},
		{"seconds", "scheduled", "was stored as 1970-"},
		{"local-time", "scheduled", "the delivery time .* was stored as"},
		{"marks-outside", "seen", "rolled back, and then again: in call 1, first should be true"},
	} {
		t.Run(c.flaw, func(t *testing.T) {
			result := goProducer(t, db.url, c.flaw, "--rules", c.rule)
			assert.Regexp(t, "^"+c.rule+" +FAILED .*"+c.cause, result.stdout)
			assert.Contains(t, result.stderr, "the producer does not conform")
			assert.Equal(t, 1, result.code)
		})
	}
	assert.Empty(t, db.names())
}

func TestAProducerThatStopsAnsweringFailsOnlyThatRule(t *testing.T) {
	t.Parallel()
	for flaw, cause := range map[string]string{
		"crashes": `ended without a reply \(exit status 1\)\n +\| .*a negative priority`,
		"logs":    `printed "DEBUG enqueue", which is not a reply`,
	} {
		result := goProducer(t, sqliteDatabase(t).url, flaw, "--rules", "priority,seen")
		assert.Regexp(t, "^priority +FAILED +the lowest priority: .*"+cause+".*\nseen +passed", result.stdout)
		assert.Equal(t, 1, result.code)
	}

	// This one neither reads nor answers, so the verdict does not depend on the load.
	db := sqliteDatabase(t)
	result := run(t, conform(t, db.url, "--producer", "--patience", "1s", "--", "sleep", "3600"))
	assert.Contains(t, result.stderr, "no reply came in 1s, so the command was killed")
	assert.Equal(t, 1, result.code)
	assert.Empty(t, db.names())
}

func TestAProducerMayLackWhatIsOptional(t *testing.T) {
	t.Parallel()
	url := postgresDatabase(t).url
	result := goProducer(t, url, "enqueues-only", "--json", "--rules", "cancelled,seen")
	got, _ := result.verdicts(t)
	assert.Equal(t, map[string][]string{"unchecked": {"cancelled", "seen"}}, got)
	assert.Zero(t, result.code)

	result = goProducer(t, url, "no-default-size", "--rules", "bounded")
	assert.Regexp(t, "^bounded +passed .*should be limited to 960 KiB", result.stdout)
}

func TestAProducerThatIgnoresItsVariablesCommitsNothing(t *testing.T) {
	t.Parallel()
	url := postgresDatabase(t).url
	for _, flags := range [][]string{nil, {"--inbox"}} {
		require.Zero(t, run(t, exec.Command(binary(t), append([]string{"migrate", "--store", url}, flags...)...)).code)
	}
	result := goProducer(t, url, "ignores-table")
	assert.Contains(t, result.stderr, "check that the command reads EVTOUTBOX_STORE and EVTOUTBOX_TABLE")
	assert.Equal(t, 1, result.code)
	assert.Regexp(t, "^seen +FAILED .*EVTOUTBOX_INBOX", goProducer(t, url, "ignores-inbox", "--rules", "seen").stdout)
	assert.Empty(t, query(t, url, "SELECT id FROM outbox UNION ALL SELECT id FROM inbox"))
}
