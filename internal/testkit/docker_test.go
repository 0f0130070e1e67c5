//go:build unix

package testkit

import (
	"errors"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/ory/dockertest/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// In these tests a fake engine stands in for each image, by starting the real
// server from this machine with the settings that the container was given.

func localBinDir(t *testing.T, p product) string {
	t.Helper()
	dir, err := p.namedBinDir()
	if os.Getenv(p.variablePrefix+"_BIN") == "" {
		if dir, err = p.installedBinDir(); err != nil {
			dir, err = p.installFromConda()
		}
	}
	if isUnavailable(err) && !inCI() {
		t.Skipf("nothing to stand in for the image: %v", err)
	}
	require.NoError(t, err)
	return dir
}

func obtainFromDocker[S any](t *testing.T, r recipe[S]) S {
	t.Helper()
	t.Setenv(sourcesVariable, "docker")
	t.Setenv(reportVariable, "")
	t.Setenv(r.variablePrefix+"_BIN", "")
	t.Setenv(r.variablePrefix+"_VERSION", "")
	r.urlVariable = ""
	server, err := r.obtain()
	require.NoError(t, err)
	return server
}

func runIdleContainer(t *testing.T) *container {
	t.Helper()
	image, err := product{dockerImage: "idle", defaultVersion: "1"}.pullImage()
	require.NoError(t, err)
	c, err := image.run(dockertest.RunOptions{}, nil)
	require.NoError(t, err)
	return c
}

func TestDockerPullsAnImageOnce(t *testing.T) {
	engine := newFakeEngine(t)
	runIdleContainer(t)
	require.NoError(t, runIdleContainer(t).remove())
	assert.Equal(t, []string{"idle:1"}, engine.images())
	assert.Len(t, engine.running(), 1)
}

func TestDockerIsUnavailableWithoutTheImage(t *testing.T) {
	newFakeEngine(t)
	_, err := product{dockerImage: "idle", defaultVersion: "absent"}.pullImage()
	require.ErrorContains(t, err, "manifest unknown")
	assert.True(t, isUnavailable(err))
}

func TestDockerExecShowsWhyACommandFailed(t *testing.T) {
	newFakeEngine(t).onExec = func([]string) error { return errors.New("no such node") }
	assert.EqualError(t, runIdleContainer(t).exec("ctl"), "ctl: exit status 1\nno such node")
}

func TestDockerProvidesPostgres(t *testing.T) {
	binDir := localBinDir(t, postgresRecipe.product)
	engine := newFakeEngine(t)
	engine.onStart = func(c fakeContainer) error {
		_, _, err := startPostgres(binDir, c.hostPort("5432/tcp"), c.variable("POSTGRES_PASSWORD"), c.Cmd[1:])
		return err
	}

	conn := connectPostgres(t, obtainFromDocker(t, postgresRecipe))
	assert.Equal(t, "300", queryText(t, conn, "SHOW max_connections"))
	assert.Equal(t, []string{"postgres:18"}, engine.images())
}

func TestDockerProvidesAMongoReplicaSet(t *testing.T) {
	dataDir, err := scratchDir("container")
	require.NoError(t, err)
	onThisMachine := strings.NewReplacer(
		"/data/db", dataDir,
		"mongod --bind_ip_all", localBinDir(t, mongoProduct)+"/mongod --nounixsocket --bind_ip "+loopback,
	)
	engine := newFakeEngine(t)
	engine.onStart = func(c fakeContainer) error {
		for inside := range c.HostConfig.PortBindings {
			assert.Equal(t, inside.Port(), c.HostConfig.PortBindings[inside][0].HostPort)
		}
		shell, err := spawn(exec.Command(c.Entrypoint[0], c.Entrypoint[1], onThisMachine.Replace(c.Cmd[0])), false)
		if err == nil {
			t.Cleanup(shell.stop)
		}
		return err
	}

	servers := obtainFromDocker(t, mongoRecipe("", 2, replicaSetName))
	require.NoError(t, insertInTransaction(t.Context(), mongoOrders(t, withMongoDatabase(servers.urls[0], "shop"))))
	assert.Equal(t, []string{"mongo:8.0"}, engine.images())
	require.NoError(t, servers.remove())
	assert.Empty(t, engine.running())
}

func TestDockerProvidesRabbitMQ(t *testing.T) {
	skipIfShort(t)
	binDir := localBinDir(t, rabbitRecipe.product)
	engine := newFakeEngine(t)
	var inside rabbitNode
	engine.onStart = func(c fakeContainer) (err error) {
		assert.Equal(t, rabbitUser, c.variable("RABBITMQ_DEFAULT_USER"))
		inside, _, err = startRabbit(binDir, c.hostPort("5672/tcp"), c.variable("RABBITMQ_DEFAULT_PASS"))
		return err
	}
	engine.onExec = func(command []string) error {
		assert.Equal(t, "rabbitmqctl", command[0])
		return inside.control(command[1:]...)
	}

	node := obtainFromDocker(t, rabbitRecipe)
	assert.Equal(t, []string{"rabbitmq:4.2"}, engine.images())
	require.NoError(t, node.control("stop_app"))
	_, err := rabbitVersion(node.url)
	assert.Error(t, err)
}
