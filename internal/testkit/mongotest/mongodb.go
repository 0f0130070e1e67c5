// Package mongotest gives tests MongoDB. TestMain must call [testkit.Main].
package mongotest

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/evtoutbox/outbox/internal/testkit"
)

// Database returns the URL of a new database on a replica set of one member. The
// database is dropped when the test ends. The URL asks for a direct connection,
// so it also works through a [testkit.Proxy].
//
// All tests of one binary share the server, and so its fail points: limit one to
// an appName, and do not set the same one from parallel tests.
func Database(t testing.TB) string {
	t.Helper()
	servers, err := sharedMongoDB()
	mongoProduct.Need(t, err)
	return newMongoDatabase(t, servers.urls[0])
}

// Standalone is like [Database], on a server that is not in a replica set
// and so has no transactions.
func Standalone(t testing.TB) string {
	t.Helper()
	servers, err := sharedMongoStandalone()
	mongoProduct.Need(t, err)
	return newMongoDatabase(t, servers.urls[0])
}

// A ReplicaSet is a MongoDB replica set that belongs to one test.
type ReplicaSet struct {
	url        string
	memberURLs []string
}

// NewReplicaSet starts a replica set, and returns when the first member is its
// primary and the others are secondaries. Any member can be elected later.
func NewReplicaSet(t testing.TB, members int) *ReplicaSet {
	t.Helper()
	require.Positive(t, members, "members of a replica set")
	servers, err := mongoRecipe("", members, replicaSetName).Obtain()
	mongoProduct.Need(t, err)
	t.Cleanup(func() { assert.NoError(t, servers.remove()) })

	database := testkit.UniqueName()
	set := &ReplicaSet{
		url: fmt.Sprintf("mongodb://%s/%s?replicaSet=%s", strings.Join(servers.addrs, ","), database, replicaSetName),
	}
	for _, memberURL := range servers.urls {
		set.memberURLs = append(set.memberURLs, withMongoDatabase(memberURL, database))
	}
	return set
}

// URL returns the URL of an empty database, by which a client follows the primary.
func (s *ReplicaSet) URL() string { return s.url }

// MemberURLs returns, for each member, the URL of a direct connection to it.
func (s *ReplicaSet) MemberURLs() []string { return slices.Clone(s.memberURLs) }

const replicaSetName = "testkit"

var (
	sharedMongoDB         = sync.OnceValues(mongoRecipe("EVTOUTBOX_TEST_MONGODB_URL", 1, replicaSetName).Obtain)
	sharedMongoStandalone = sync.OnceValues(mongoRecipe("EVTOUTBOX_TEST_MONGODB_STANDALONE_URL", 1, "").Obtain)
)

func newMongoDatabase(t testing.TB, serverURL string) string {
	name := testkit.UniqueName()
	t.Cleanup(func() {
		// A transaction left open by a killed process blocks the drop for a
		// minute, which is neither the test's fault nor worth the wait.
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		defer cancel()
		err := withMongoClient(ctx, serverURL, func(client *mongo.Client) error { return client.Database(name).Drop(ctx) })
		if err != nil {
			t.Logf("testkit: drop MongoDB database %s: %v", name, err)
		}
	})
	return withMongoDatabase(serverURL, name)
}

// withMongoDatabase points a URL at another database. It cuts the text itself
// because net/url refuses some lists of hosts.
func withMongoDatabase(serverURL, name string) string {
	address, query, _ := strings.Cut(serverURL, "?")
	scheme, rest, _ := strings.Cut(address, "://")
	hosts, oldName, _ := strings.Cut(rest, "/")

	// Unless the URL says otherwise, its database is also where the user is defined.
	if strings.Contains(hosts, "@") && !strings.Contains(strings.ToLower(query), "authsource=") {
		query = strings.TrimPrefix(query+"&authSource="+cmp.Or(oldName, "admin"), "&")
	}
	return strings.TrimSuffix(scheme+"://"+hosts+"/"+name+"?"+query, "?")
}
