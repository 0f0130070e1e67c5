package postgres

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// A relay lists them in no order, and what the store remembers serves only the same filter.
func TestIndependentOrderOfSkippedTopicsMakesNoDifference(t *testing.T) {
	skipping := func(topics ...string) topicFilter { return filterOf(evtoutbox.ClaimRequest{SkipTopics: topics}) }
	assert.True(t, skipping("b", "a").sameSkips(skipping("a", "b")))
	assert.False(t, skipping("b", "a").sameSkips(skipping("a", "c")))
}
