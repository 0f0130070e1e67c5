//go:build unix

package examples

import (
	"debug/buildinfo"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit"
)

func TestABinaryAroundATransportOfItsOwn(t *testing.T) {
	t.Parallel()
	binary, dir := testkit.BuildBinary(t, "./binary"), t.TempDir()
	command := func(line string) *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), binary, strings.Fields(line)...)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "EVTOUTBOX_STORE=sqlite:shop.db")
		return cmd
	}
	run := func(code int, line string) string {
		cmd := command(line)
		output, _ := cmd.CombinedOutput()
		require.Equal(t, code, cmd.ProcessState.ExitCode(), "%s: %s", line, output)
		return string(output)
	}
	run(0, "migrate")
	run(0, "enqueue --id order-1 --topic orders --payload tea")
	assert.Contains(t, run(2, "relay --transport nats://127.0.0.1:1"), "give spool:DIRECTORY or stdout:")
	assert.Contains(t, run(2, "relay --transport spool:out --spool-suffix a/b"), "--spool-suffix has a slash")
	assert.Contains(t, run(1, "check --transport spool:out"), "create the directory")

	require.NoError(t, os.Mkdir(filepath.Join(dir, "out"), 0o700))
	relay := testkit.Start(t, command("relay --transport spool:out --spool-suffix .json"))
	var saved []string
	require.Eventually(t, func() bool {
		saved, _ = filepath.Glob(filepath.Join(dir, "out", "*.json"))
		return len(saved) == 1
	}, time.Minute, 20*time.Millisecond)
	relay.Signal(os.Interrupt)
	require.NoError(t, relay.Wait())
	content, err := os.ReadFile(saved[0])
	require.NoError(t, err)
	var msg evtoutbox.Message
	require.NoError(t, json.Unmarshal(content, &msg))
	assert.Equal(t, "order-1 tea", msg.ID+" "+string(msg.Payload))
	assert.Empty(t, run(0, "list --json"))

	built, err := buildinfo.ReadFile(binary)
	require.NoError(t, err)
	assert.Contains(t, built.String(), "modernc.org/sqlite")
	assert.NotRegexp(t, "jackc|mongodb|nats-io|franz-go|rabbitmq", built.String())

	source, err := os.ReadFile("binary/main.go")
	require.NoError(t, err)
	page, err := os.ReadFile("../docs/building-a-binary.md")
	require.NoError(t, err)
	_, program, _ := strings.Cut(string(source), "\nfunc main")
	assert.Contains(t, string(page), program)
}
