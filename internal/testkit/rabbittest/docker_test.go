//go:build unix

package rabbittest

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit/internal/fakedocker"
)

// The fake engine stands in for the image, by starting the real server from this machine
// with the settings that the container was given.
func TestDockerProvidesRabbitMQ(t *testing.T) {
	t.Setenv("EVTOUTBOX_TEST_SOURCES", "") // the stand-in may come from any
	skipIfShort(t)
	binDir := rabbitRecipe.BinDir(t)
	engine := fakedocker.New(t)
	engine.BeOnlySourceOf(rabbitRecipe.VariablePrefix)
	var inside rabbitNode
	engine.OnStart = func(c fakedocker.Container) (err error) {
		assert.Equal(t, rabbitUser, c.Variable("RABBITMQ_DEFAULT_USER"))
		inside, _, err = startRabbit(binDir, c.HostPort("5672/tcp"), c.Variable("RABBITMQ_DEFAULT_PASS"))
		return err
	}
	engine.OnExec = func(command []string) error {
		assert.Equal(t, "rabbitmqctl", command[0])
		return inside.control(command[1:]...)
	}

	node, err := rabbitRecipe.Obtain()
	require.NoError(t, err)
	assert.Equal(t, []string{"rabbitmq:4.2"}, engine.Images())
	require.NoError(t, node.control("stop_app"))
	_, err = rabbitVersion(node.url)
	assert.Error(t, err)
}
