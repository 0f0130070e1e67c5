//go:build unix

package mongotest

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/internal/fakedocker"
)

// The fake engine stands in for the image, by starting the real server from this machine
// with the settings that the container was given.
func TestDockerProvidesAMongoReplicaSet(t *testing.T) {
	t.Setenv("EVTOUTBOX_TEST_SOURCES", "") // the stand-in may come from any
	dataDir, err := testkit.ScratchDir("container")
	require.NoError(t, err)
	onThisMachine := strings.NewReplacer(
		"/data/db", dataDir,
		"mongod --bind_ip_all", mongoProduct.BinDir(t)+"/mongod --nounixsocket --bind_ip "+testkit.Loopback,
	)
	engine := fakedocker.New(t)
	engine.BeOnlySourceOf(mongoProduct.VariablePrefix)
	engine.OnStart = func(c fakedocker.Container) error {
		for inside := range c.HostConfig.PortBindings {
			assert.Equal(t, inside.Port(), c.HostConfig.PortBindings[inside][0].HostPort)
		}
		testkit.Start(t, exec.Command(c.Entrypoint[0], c.Entrypoint[1], onThisMachine.Replace(c.Cmd[0])))
		return nil
	}

	servers, err := mongoRecipe("", 2, replicaSetName).Obtain()
	require.NoError(t, err)
	require.NoError(t, insertInTransaction(t.Context(), mongoOrders(t, withMongoDatabase(servers.urls[0], "shop"))))
	assert.Equal(t, []string{"mongo:7.0"}, engine.Images())
	require.NoError(t, servers.remove())
	assert.Empty(t, engine.Running())
}
