//go:build unix

package bundled_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/evtoutbox/outbox/internal/testkit/mongotest"
)

func TestTheRemedyForARequiredAPIVersionWorks(t *testing.T) {
	if testing.Short() {
		t.Skip("it starts a server of its own")
	}
	t.Parallel()
	store := mongotest.Members(t, 1).URL()
	admin := openMongo(t, store).Client().Database("admin")
	require.NoError(t, admin.RunCommand(t.Context(), bson.D{{Key: "setParameter", Value: 1}, {Key: "requireApiVersion", Value: true}}).Err())
	assert.Contains(t, run(t, 1, "migrate", "--store", store+"&serverSelectionTimeoutMS=2000").stderr.String(), "--mongodb-api-version 1")

	with := func(args ...string) []string { return append(args, "--store", store, "--mongodb-api-version", "1") }
	run(t, 0, with("migrate")...)
	run(t, 0, with("enqueue", "--topic", "orders", "--payload", "tea")...)
	relay := start(t, with("relay", "--transport", "stdout:")...)
	relay.prints(`"payload":"tea"`)
	relay.stop()
}
