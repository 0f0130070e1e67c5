//go:build unix

package examples

import (
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/mongotest"
	"github.com/evtoutbox/outbox/internal/testkit/mysqltest"
	"github.com/evtoutbox/outbox/internal/testkit/natstest"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
)

func TestMain(m *testing.M) { testkit.Main(m) }

func TestServicesAnnounceTheirOrders(t *testing.T) {
	for name, database := range map[string]func(testing.TB) string{"postgres": pgtest.Database, "mysql": mysqltest.MySQL.Database, "mongodb": mongotest.Database} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			address, err := url.Parse(database(t))
			require.NoError(t, err)
			broker := natstest.NewServer(t).URL()
			output, err := os.Create(filepath.Join(t.TempDir(), "output"))
			require.NoError(t, err)
			defer output.Close()
			cmd := exec.CommandContext(t.Context(), testkit.BuildBinary(t, "./"+name))
			cmd.Env = append(os.Environ(), "DATABASE_URL="+address.String(), "DATABASE_NAME="+address.Path[1:], "NATS_URL="+broker)
			cmd.Stdout, cmd.Stderr = output, output
			service := testkit.Start(t, cmd)
			require.EventuallyWithT(t, func(t *assert.CollectT) {
				printed, _ := os.ReadFile(output.Name())
				assert.Equal(t, "published tea\npublished milk\npublished scones\n", string(printed))
			}, time.Minute, 20*time.Millisecond)
			service.Signal(os.Interrupt)
			require.NoError(t, service.Wait())

			conn, err := nats.Connect(broker)
			require.NoError(t, err)
			defer conn.Close()
			js, err := jetstream.New(conn)
			require.NoError(t, err)
			stream, err := js.Stream(t.Context(), "ORDERS")
			require.NoError(t, err)
			assert.EqualValues(t, 3, stream.CachedInfo().State.Msgs)
		})
	}
}

func TestREADMEProgramRuns(t *testing.T) {
	t.Parallel()
	cmd := exec.CommandContext(t.Context(), testkit.BuildBinary(t, "./sqlite"))
	cmd.Dir = t.TempDir()
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
	assert.Equal(t, "orders.placed: tea\n", string(output))

	source, err := os.ReadFile("sqlite/main.go")
	require.NoError(t, err)
	readme, err := os.ReadFile("../README.md")
	require.NoError(t, err)
	_, program, _ := strings.Cut(string(source), "\n")
	assert.Contains(t, string(readme), "```go\n"+program+"```")
}
