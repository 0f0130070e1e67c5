package testkit

import (
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestBuildBinaryBuildsOnce(t *testing.T) {
	program := BuildBinary(t, "./testdata/hello")
	assert.Equal(t, program, BuildBinary(t, "./testdata/hello"))

	output, err := exec.Command(program).Output()
	require.NoError(t, err)
	assert.Equal(t, "hello\n", string(output))
}

func TestBuildShowsWhatGoSaid(t *testing.T) {
	_, err := build("", "./testdata/absent")
	assert.ErrorContains(t, err, "directory not found")
}
