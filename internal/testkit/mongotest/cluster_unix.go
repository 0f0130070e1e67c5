//go:build unix

package mongotest

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"golang.org/x/sync/errgroup"

	"github.com/evtoutbox/outbox/internal/testkit"
)

// A Cluster is a replica set, perhaps behind a mongos, whose processes one test
// may kill and freeze. It holds an election after two seconds, and ends a
// transaction after five, so that a killed client's locks do not last.
type Cluster struct {
	// Members are those of the set that holds the data.
	Members []*testkit.Node
	// Router is the mongos, or nil.
	Router *testkit.Node
}

// Members starts a replica set of that many members, each with any extra arguments.
func Members(t testing.TB, count int, extraArgs ...string) *Cluster {
	t.Helper()
	c := &Cluster{Members: newMongoMembers(t, replicaSetName, count, extraArgs...)}
	require.NoError(t, formReplicaSet(replicaSetName, c.Members))
	return c
}

// Sharded starts a mongos, a config server and one shard of one member.
func Sharded(t testing.TB) *Cluster {
	t.Helper()
	const configSetName = "config"
	// By default, moving a collection takes at least five minutes.
	config := newMongoMembers(t, configSetName, 1, "--configsvr", "--setParameter", "reshardingMinimumOperationDurationMillis=0")
	c := &Cluster{Members: newMongoMembers(t, replicaSetName, 1, "--shardsvr")}
	mongos := filepath.Join(mongoProduct.BinDir(t), "mongos")
	c.Router = testkit.NewNode(t, "mongos", func(n *testkit.Node) (*exec.Cmd, error) {
		return exec.Command(mongos, "--port", strconv.Itoa(n.Port), "--bind_ip", testkit.Loopback, "--nounixsocket",
			"--configdb", configSetName+"/"+config[0].Addr(), "--setParameter", "diagnosticDataCollectionEnabled=false"), nil
	})
	var forming errgroup.Group
	forming.Go(func() error { return formReplicaSet(configSetName, config) })
	forming.Go(func() error { return formReplicaSet(replicaSetName, c.Members) })
	require.NoError(t, forming.Wait())
	require.NoError(t, c.Router.Start())
	require.NoError(t, c.addShard(replicaSetName, c.Members[0]))
	return c
}

// AddShard starts one more shard, of one member, and returns its name.
func (c *Cluster) AddShard(t testing.TB) string {
	t.Helper()
	name := testkit.UniqueName()
	members := newMongoMembers(t, name, 1, "--shardsvr")
	require.NoError(t, formReplicaSet(name, members))
	require.NoError(t, c.addShard(name, members[0]))
	return name
}

func (c *Cluster) addShard(name string, member *testkit.Node) error {
	return testkit.Retry(testkit.StartTimeout, nil, func(ctx context.Context) error {
		_, err := mongoCommand(ctx, mongoURL(c.Router.Port), "addShard", name+"/"+member.Addr())
		return err
	})
}

func newMongoMembers(t testing.TB, setName string, count int, extraArgs ...string) (members []*testkit.Node) {
	t.Helper()
	mongod := filepath.Join(mongoProduct.BinDir(t), "mongod")
	// Frequent checkpoints keep recovery short.
	own := []string{"--bind_ip", testkit.Loopback, "--nounixsocket", "--syncdelay", "10", "--setParameter", "transactionLifetimeLimitSeconds=5"}
	for range count {
		members = append(members, testkit.NewNode(t, "mongod", func(n *testkit.Node) (*exec.Cmd, error) {
			return exec.Command(mongod, slices.Concat(mongodArgs(n.Port, n.Dir, setName), own, extraArgs)...), nil
		}))
	}
	return members
}

func formReplicaSet(name string, members []*testkit.Node) error {
	var (
		starting errgroup.Group
		servers  = mongoServers{electionTimeout: 2 * time.Second}
	)
	for _, member := range members {
		starting.Go(member.Start)
		servers.addrs, servers.urls = append(servers.addrs, member.Addr()), append(servers.urls, mongoURL(member.Port))
	}
	if err := starting.Wait(); err != nil {
		return err
	}
	_, err := servers.prepare(name)
	return err
}

// URL returns the URL of a database, through the router if there is one.
func (c *Cluster) URL() string {
	if c.Router != nil {
		return "mongodb://" + c.Router.Addr() + "/test"
	}
	var addrs []string
	for _, member := range c.Members {
		addrs = append(addrs, member.Addr())
	}
	return "mongodb://" + strings.Join(addrs, ",") + "/test?replicaSet=" + replicaSetName
}

// Primary waits until a member has had a write acknowledged by a majority, and returns
// it. That can be long after its election, while the others still wait on a frozen
// member for the oplog. It does not ask those that are named as down.
func (c *Cluster) Primary(down ...*testkit.Node) (primary *testkit.Node, err error) {
	err = testkit.Retry(testkit.StartTimeout, nil, func(ctx context.Context) error {
		for _, primary = range c.Members {
			if !slices.Contains(down, primary) && hasMongoRole(ctx, primary, "isWritablePrimary") {
				return writeToMajority(ctx, primary)
			}
		}
		return errors.New("there is no primary")
	})
	return primary, err
}

func writeToMajority(ctx context.Context, primary *testkit.Node) error {
	return withMongoClient(ctx, mongoURL(primary.Port), func(client *mongo.Client) error {
		return client.Database("admin").RunCommand(ctx, bson.D{
			{Key: "appendOplogNote", Value: 1}, {Key: "data", Value: bson.M{"from": "testkit"}},
			{Key: "writeConcern", Value: bson.M{"w": "majority"}},
		}).Err()
	})
}

// AwaitMembers waits until each member is the primary or a secondary.
func (c *Cluster) AwaitMembers() error {
	return testkit.Retry(testkit.StartTimeout, nil, func(ctx context.Context) error {
		for _, member := range c.Members {
			if !hasMongoRole(ctx, member, "isWritablePrimary", "secondary") {
				return fmt.Errorf("%s has not rejoined:\n%s", member.Addr(), member.LogTail())
			}
		}
		return nil
	})
}

func hasMongoRole(ctx context.Context, member *testkit.Node, roles ...string) bool {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	hello, _ := mongoCommand(ctx, mongoURL(member.Port), "hello", 1) // One that does not answer has no role.
	return slices.ContainsFunc(roles, func(role string) bool { return hello[role] == true })
}

// HoldReplication stops all other members from copying the primary, or lets them go
// on. If it dies meanwhile, its latest writes are rolled back.
func (c *Cluster) HoldReplication(primary *testkit.Node, hold bool) error {
	mode := "off"
	if hold {
		mode = "alwaysOn"
	}
	command := bson.D{{Key: "configureFailPoint", Value: "stopReplProducer"}, {Key: "mode", Value: mode}}
	return testkit.Retry(testkit.CommandTimeout, nil, func(ctx context.Context) (err error) {
		for _, member := range c.Members {
			if member != primary {
				err = errors.Join(err, withMongoClient(ctx, mongoURL(member.Port), func(client *mongo.Client) error {
					return client.Database("admin").RunCommand(ctx, command).Err()
				}))
			}
		}
		return err
	})
}

// RolledBack returns how many files of undone writes the members have saved.
func (c *Cluster) RolledBack() (files int) {
	for _, member := range c.Members {
		saved, _ := filepath.Glob(filepath.Join(member.Dir, "rollback", "*", "*.bson"))
		files += len(saved)
	}
	return files
}
