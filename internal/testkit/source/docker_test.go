//go:build unix

package source

import (
	"errors"
	"testing"

	"github.com/ory/dockertest/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/internal/fakedocker"
)

func runIdleContainer(t *testing.T) *Container {
	t.Helper()
	image, err := Product{DockerImage: "idle", DefaultVersion: "1"}.pullImage()
	require.NoError(t, err)
	c, err := image.Run(dockertest.RunOptions{}, nil)
	require.NoError(t, err)
	return c
}

func TestDockerPullsAnImageOnce(t *testing.T) {
	engine := fakedocker.New(t)
	runIdleContainer(t)
	require.NoError(t, runIdleContainer(t).Remove())
	assert.Equal(t, []string{"idle:1"}, engine.Images())
	assert.Len(t, engine.Running(), 1)
}

func TestDockerIsUnavailableWithoutTheImage(t *testing.T) {
	fakedocker.New(t)
	_, err := Product{DockerImage: "idle", DefaultVersion: "absent"}.pullImage()
	require.ErrorContains(t, err, "manifest unknown")
	assert.True(t, testkit.IsUnavailable(err))
}

func TestDockerExecShowsWhyACommandFailed(t *testing.T) {
	fakedocker.New(t).OnExec = func([]string) error { return errors.New("no such node") }
	assert.EqualError(t, runIdleContainer(t).Exec("ctl"), "ctl: exit status 1\nno such node")
}
