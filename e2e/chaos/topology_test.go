//go:build unix

package chaos

import (
	"cmp"
	"context"
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/mongotest"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
)

// A topology is an arrangement of servers, with its share of the long run.
type topology struct {
	store, name      string
	start            func(*testing.T) database
	broker           func(*testing.T) destination
	messages, faults int
	// rate is the messages a second that producers aim at in the long run's storms.
	rate int
	// lease replaces the short one.
	lease time.Duration
	// silences are too long for any run but the long one.
	silences []strike
	// oldSnapshots has a reader keep the rows that relays delete, which makes a store claim in another way.
	oldSnapshots bool
	// longOnly leaves it out of the short run.
	longOnly bool
}

func (t topology) String() string { return t.store + "/" + t.name }

// emulatorRate suits moto, which takes one request at a time. Its two topologies share it, and so are listed far apart.
const emulatorRate = 15

// The slowest come first, so that the long run does not end with one of them alone.
var topologies = []topology{
	{
		store: "postgres", name: "kafka", start: postgresAlone, broker: kafkaCluster, longOnly: true,
		messages: 80_000, faults: 60, rate: 2500, silences: []strike{libraryWithoutBroker},
	},
	{
		store: "mysql", name: "server", start: mysqlAlone, broker: jetStream(1), oldSnapshots: true,
		messages: 350_000, faults: 130, rate: 3000, silences: []strike{libraryWithoutDatabase},
	},
	{
		store: "mongodb", name: "mongos", start: mongoBehindMongos, broker: jetStream(1), lease: mongoLease,
		messages: 100_000, faults: 110, rate: 2000, silences: []strike{libraryWithoutDatabase, binariesWithoutEither},
	},
	{
		store: "postgres", name: "jetstream-cluster", start: postgresAlone, broker: jetStream(3),
		messages: 200_000, faults: 130, rate: 3000, silences: []strike{libraryWithoutBroker, libraryWithoutDatabase, binariesWithoutEither},
	},
	{
		store: "mysql", name: "replica", start: mysqlWithReplica, broker: jetStream(1), longOnly: true,
		messages: 150_000, faults: 100, rate: 2500,
	},
	{store: "postgres", name: "sqs", start: postgresAlone, broker: sqsQueue, longOnly: true, messages: 2000, faults: 180, rate: emulatorRate},
	{
		store: "mongodb", name: "replica-set", start: mongoReplicaSet, broker: jetStream(1), lease: mongoLease,
		messages: 70_000, faults: 80, rate: 1500,
	},
	{
		store: "postgres", name: "redis-sentinel", start: postgresAlone, broker: redisWithSentinels, longOnly: true,
		messages: 300_000, faults: 130, rate: 4000,
	},
	{
		store: "postgres", name: "standby", start: postgresWithStandby, broker: jetStream(1),
		messages: 400_000, faults: 190, rate: 5000, silences: []strike{libraryWithoutDatabase},
	},
	{
		store: "postgres", name: "pgbouncer", start: postgresBehindPgBouncer, broker: jetStream(1),
		messages: 460_000, faults: 190, rate: 5000, silences: []strike{libraryWithoutDatabase},
	},
	{
		store: "postgres", name: "redis", start: postgresAlone, broker: redisAlone, oldSnapshots: true,
		messages: 640_000, faults: 240, rate: 5000, silences: []strike{libraryWithoutBroker},
	},
	{
		store: "sqlite", name: "file", start: sqliteFile, broker: jetStream(1),
		messages: 200_000, faults: 190, rate: 3000, silences: []strike{libraryWithoutBroker},
	},
	{
		store: "postgres", name: "rabbitmq", start: postgresAlone, broker: rabbitMQ, longOnly: true,
		messages: 60_000, faults: 90, rate: 1500, silences: []strike{libraryWithoutBroker},
	},
	{store: "postgres", name: "sns", start: postgresAlone, broker: snsTopic, longOnly: true, messages: 2000, faults: 180, rate: emulatorRate},
}

// A database is the servers behind a store's URL, and what can befall them.
type database struct {
	url string
	// addrs are those in the URL that a relay can reach by way of a proxy.
	addrs []string
	// driverNeeds is what the URL lacks for a plain client to work at all.
	driverNeeds string
	// tellers replaces the usual number in each producer.
	tellers int
	faults  []fault
}

func postgresAlone(t *testing.T) database {
	cluster := pgtest.Alone(t)
	return database{url: cluster.URL(), addrs: cluster.Addrs(), faults: []fault{postgresKilled(cluster)}}
}

func postgresKilled(cluster *pgtest.Cluster) fault {
	return serverFault("PostgreSQL killed", func(s *strike) error {
		cluster.Kill()
		time.Sleep(s.hold)
		return s.serviceReturns(cluster.Restart())
	})
}

func postgresWithStandby(t *testing.T) database {
	cluster := pgtest.WithStandby(t)
	return database{url: cluster.URL(), addrs: cluster.Addrs(), faults: []fault{
		serverFault("standby promoted", func(s *strike) error { return s.serviceReturns(cluster.FailOver()) }),
		// The restart shows relays the commits that were waiting for the standby, and the
		// failover then undoes them. None may have been sent.
		serverFault("lagging standby promoted", func(s *strike) error {
			cluster.CutReplication()
			time.Sleep(s.hold / 2)
			cluster.Kill()
			if err := cluster.Restart(); err != nil {
				return err
			}
			time.Sleep(s.lease)
			return s.serviceReturns(cluster.FailOver())
		}),
	}}
}

func postgresBehindPgBouncer(t *testing.T) database {
	cluster := pgtest.Alone(t)
	pooled, err := url.Parse(pgtest.PgBouncer(t, cluster.URL()))
	require.NoError(t, err)
	return database{
		url: pooled.String(), addrs: []string{pooled.Host}, driverNeeds: "&default_query_exec_mode=exec", faults: []fault{postgresKilled(cluster)},
	}
}

// mongoReplicaSet has no proxies, since a driver goes by the members' own addresses.
func mongoReplicaSet(t *testing.T) database {
	set := mongotest.Members(t, 3)
	t.Cleanup(func() { t.Logf("members saved %d files of rolled-back writes", set.RolledBack()) })
	losePrimary := func(name string, lose func(*strike, *testkit.Node) error, bringBack func(*testkit.Node) error) fault {
		return serverFault(name, func(s *strike) error {
			primary, err := set.Primary()
			if err != nil {
				return err
			}
			if err := lose(s, primary); err != nil {
				return err
			}
			_, err = set.Primary(primary)
			if err := cmp.Or(s.serviceReturns(err), bringBack(primary)); err != nil {
				return err
			}
			return set.AwaitMembers()
		})
	}
	return database{url: set.URL(), faults: []fault{
		losePrimary("primary killed", func(_ *strike, primary *testkit.Node) error {
			primary.Kill()
			return nil
		}, (*testkit.Node).Start),
		// It wakes believing that it is still the primary.
		losePrimary("primary frozen", func(_ *strike, primary *testkit.Node) error { return primary.Freeze() }, (*testkit.Node).Thaw),
		// Acks, claims and commits that only it has are rolled back.
		losePrimary("primary killed ahead of the rest", func(s *strike, primary *testkit.Node) error {
			// Slow publishes leave acks to be written once claims have stopped.
			for _, relay := range s.relays {
				go relay.toBroker.delay(time.Second) //nolint:errcheck // It cannot fail.
			}
			time.Sleep(4 * latency)
			err := set.HoldReplication(primary, true)
			time.Sleep(s.hold)
			primary.Kill()
			return cmp.Or(err, set.HoldReplication(primary, false))
		}, (*testkit.Node).Start),
	}}
}

func mongoBehindMongos(t *testing.T) database {
	cluster := mongotest.Sharded(t)
	killed := func(name string, node *testkit.Node) fault {
		return serverFault(name, func(s *strike) error {
			node.Kill()
			if err := node.Start(); err != nil {
				return err
			}
			_, err := cluster.Primary()
			return s.serviceReturns(err)
		})
	}
	return database{url: cluster.URL(), addrs: []string{cluster.Router.Addr()}, faults: []fault{
		killed("mongos killed", cluster.Router), killed("shard killed", cluster.Members[0]),
	}}
}

func sqliteFile(t *testing.T) database {
	faults := []fault{trapFault(fileCannotGrow)}
	dir, err := testkit.SmallDisk(t, 128<<20)
	if err == nil {
		faults = append(faults, serverFault("disk full", func(s *strike) error { return fillDisk(s, dir) }))
	} else {
		t.Logf("no disk to fill, so only the file's size limit is tried: %v", err)
		dir = t.TempDir()
	}
	return database{url: "sqlite:" + filepath.Join(dir, "bank.db"), faults: faults}
}

// fillDisk holds the disk full from when a producer has been refused.
func fillDisk(s *strike, dir string) error {
	ballast, err := os.Create(filepath.Join(dir, "ballast"))
	if err != nil {
		return err
	}
	before, block := s.tally.diskFull.Load(), make([]byte, 1<<20)
	err = await("a write finds the disk full", func(ctx context.Context) (err error) {
		// SQLite would reuse the space that its log already has.
		if _, err := s.store.SQLite.ExecContext(ctx, "PRAGMA wal_checkpoint(TRUNCATE)"); err != nil && s.tally.diskFull.Load() == before {
			return err
		}
		for err == nil {
			_, err = ballast.Write(block)
		}
		if errors.Is(err, syscall.ENOSPC) && s.tally.diskFull.Load() > before {
			return nil
		}
		return err
	})
	time.Sleep(s.hold)
	return s.serviceReturns(errors.Join(err, ballast.Close(), os.Remove(ballast.Name())))
}
