package cli

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// The record of the JSON comes from an outbox that is too small to have this field.
func TestJSONMarksEstimatedCounts(t *testing.T) {
	assert.Equal(t, true, countsObject(evtoutbox.Counts{Estimated: true})["estimated"])
	assert.NotContains(t, countsObject(evtoutbox.Counts{}), "estimated")
}
