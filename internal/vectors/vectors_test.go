package vectors

import (
	"bytes"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
)

func TestTheCopyIsThePublishedFile(t *testing.T) {
	published, err := os.ReadFile("../../docs/vectors.json")
	require.NoError(t, err)
	assert.True(t, bytes.Equal(published, source), "run go generate ./internal/vectors")
}

func TestTheGoLibraryKeepsToTheVectors(t *testing.T) {
	file := Load()
	prepare := func(v Vector, limit int) ([]evtoutbox.Message, error) {
		return evtoutbox.EnqueueConfig{MaxMessageBytes: limit}.Prepare(t.Context(), []evtoutbox.Message{v.Message.Decode()})
	}
	for _, list := range [][]Vector{file.Accepted, file.Refused, file.Malformed} {
		require.NotEmpty(t, list)
	}
	for _, v := range file.Accepted {
		prepared, err := prepare(v, 0)
		require.NoError(t, err, v.Name)
		assert.True(t, bytes.Equal(v.BodyHex.Unhex(), prepared[0].Payload), v.Name)
	}
	for _, v := range slices.Concat(file.Refused, file.Malformed) {
		_, err := prepare(v, 0)
		var invalid *evtoutbox.InvalidMessageError
		require.ErrorAs(t, err, &invalid, v.Name)
		assert.Equal(t, strings.ReplaceAll(v.Field, "_", ""), strings.ToLower(invalid.Field), v.Name)

		_, err = prepare(v, 8<<20)
		assert.Equal(t, v.DefaultLimit, err == nil, "%s, under the highest limit", v.Name)
	}
}

func TestTheLargestVectorsAreOnTheEdges(t *testing.T) {
	var sizes []int
	file := Load()
	for _, v := range slices.Concat(file.Accepted, file.Refused) {
		if size := v.Message.Decode().Size(); size > 1<<16 {
			sizes = append(sizes, size)
		}
	}
	assert.Equal(t, []int{960 << 10, 960<<10 + 1, 8<<20 + 1}, slices.Compact(sizes))
}
