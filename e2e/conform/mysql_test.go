//go:build unix

package conform

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheOtherCommandsWorkOnMySQL(t *testing.T) {
	t.Parallel()
	db := mysqlDatabase(t)
	command := func(code int, input string, args ...string) string {
		cmd := exec.CommandContext(t.Context(), binary(t), append(args, "--store", db.url)...)
		cmd.Stdin = strings.NewReader(input)
		result := run(t, cmd)
		require.Equal(t, code, result.code, "%s: %s", args, result.stderr)
		return result.stdout + result.stderr
	}
	assert.Contains(t, command(0, "", "demo"), "Every committed order is accounted for.")
	assert.Contains(t, command(0, "", "migrate", "--print"), "CREATE TABLE IF NOT EXISTS `outbox`")
	assert.Empty(t, db.names())

	command(0, "", "migrate")
	command(0, "", "check")
	command(0, `{"id":"first","topic":"orders","payload":1}`, "enqueue")
	assert.Contains(t, command(0, "", "list", "--status", "pending"), "first")
	assert.Regexp(t, `"pending": ?1`, command(0, "", "status", "--json"))
}
