//go:build unix

package pgtest

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit/internal/fakedocker"
)

// The fake engine stands in for the image, by starting the real server from this machine
// with the settings that the container was given.
func TestDockerProvidesPostgres(t *testing.T) {
	t.Setenv("EVTOUTBOX_TEST_SOURCES", "") // the stand-in may come from any
	binDir := postgresRecipe.BinDir(t)
	engine := fakedocker.New(t)
	engine.BeOnlySourceOf(postgresRecipe.VariablePrefix)
	engine.OnStart = func(c fakedocker.Container) error {
		_, _, err := startPostgres(binDir, c.HostPort("5432/tcp"), c.Variable("POSTGRES_PASSWORD"), c.Cmd[1:])
		return err
	}

	adminURL, err := postgresRecipe.Obtain()
	require.NoError(t, err)
	conn := connectPostgres(t, adminURL)
	assert.Equal(t, "300", queryText(t, conn, "SHOW max_connections"))
	assert.Equal(t, []string{"postgres:18"}, engine.Images())
}
