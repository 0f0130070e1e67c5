//go:build unix

// Package kafkatest gives tests Apache Kafka in KRaft mode, from Maven Central. TestMain
// must call [testkit.Main]. Under -short, a test that asks for it is skipped.
package kafkatest

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/javatest"
)

// Version is the release of Kafka that runs.
func Version() string { return cmp.Or(os.Getenv("EVTOUTBOX_TEST_KAFKA_VERSION"), "4.4.0") }

var resolve = sync.OnceValues(func() (string, error) {
	return javatest.Resolve("org.apache.kafka:kafka_2.13:"+Version(), "org.slf4j:slf4j-api:2.0.20", "org.slf4j:slf4j-simple:2.0.20")
})

// ClassPath has the broker and Java's client.
func ClassPath(t testing.TB) string {
	t.Helper()
	if testing.Short() {
		t.Skip("-short starts no JVM")
	}
	classPath, err := resolve()
	testkit.Need(t, "Kafka", err)
	testkit.ReportUsed("Kafka", Version(), "Maven Central")
	return classPath
}

// Options shape a cluster. By default no topic is created on first use, and a topic has
// a replica on each broker, of which a majority must be in sync.
type Options struct {
	Brokers   int      // The default is one. Each is a controller too.
	Settings  []string // Lines such as "auto.create.topics.enable=true", which win over the defaults.
	Listeners []Listener
	JVM       []string // Further options for Java.
	FullSpeed bool     // For benchmarks: leave out javatest.QuickStart.
}

// A Listener is a further port on each broker.
type Listener struct {
	Name, Protocol string   // Such as SECURE and SASL_SSL.
	Advertised     []string // If set, where each broker tells clients to find it, such as at a proxy.
}

// A Cluster is a set of brokers. Its Seeds take no login.
type Cluster struct {
	Seeds
	Listeners map[string]Seeds // By name.
	Brokers   []*testkit.Node  // By ID. A shared cluster has none, since no test may stop it.
}

// NewCluster starts a cluster that one test has to itself.
func NewCluster(t testing.TB, options Options) *Cluster {
	t.Helper()
	p, err := newPlan(ClassPath(t), options)
	require.NoError(t, err)
	c := &Cluster{Listeners: p.listening}
	for id := range p.voters {
		node := testkit.NewNode(t, "kafka", func(n *testkit.Node) (*exec.Cmd, error) { return p.java(n.Dir, "kafka.Kafka", settingsFile), nil })
		node.Ready = p.ready(id, node.Addr())
		c.Brokers, c.Seeds = append(c.Brokers, node), append(c.Seeds, node.Addr())
		for _, l := range options.Listeners {
			p.listening[l.Name] = append(p.listening[l.Name], testkit.FreeAddr(t))
		}
	}
	errs := make([]error, len(c.Brokers))
	var starting sync.WaitGroup // No broker is ready until a majority run.
	for id, node := range c.Brokers {
		starting.Go(func() {
			if errs[id] = p.format(id, node.Dir, node.Addr()); errs[id] == nil {
				errs[id] = node.Start()
			}
		})
	}
	starting.Wait()
	require.NoError(t, errors.Join(errs...))
	return c
}

// Shared returns the one broker that all of a package's tests may use, each with its own topics.
func Shared(t testing.TB) *Cluster {
	t.Helper()
	ClassPath(t)
	addr, err := startShared()
	testkit.Need(t, "Kafka", err)
	return &Cluster{Seeds: Seeds{addr}}
}

var startShared = sync.OnceValues(func() (string, error) {
	classPath, _ := resolve()
	p, planErr := newPlan(classPath, Options{})
	port, portErr := testkit.FreePort()
	dir, dirErr := testkit.ScratchDir("kafka")
	if err := errors.Join(planErr, portErr, dirErr); err != nil {
		return "", err
	}
	addr := testkit.LoopbackAddr(port)
	if err := p.format(0, dir, addr); err != nil {
		return "", err
	}
	_, err := testkit.StartDaemon(p.java(dir, "kafka.Kafka", settingsFile), false, p.ready(0, addr))
	return addr, err
})

const settingsFile = "server.properties"

// A plan is what a cluster's brokers have in common.
type plan struct {
	Options
	classPath, clusterID string
	voters               []string // Each like "0@127.0.0.1:9093".
	listening            map[string]Seeds
}

func newPlan(classPath string, options Options) (*plan, error) {
	p := &plan{Options: options, classPath: classPath, listening: map[string]Seeds{},
		clusterID: base64.RawURLEncoding.EncodeToString([]byte(rand.Text()[:16]))}
	ports, err := testkit.FreePorts(max(options.Brokers, 1))
	for id, port := range ports {
		p.voters = append(p.voters, fmt.Sprintf("%d@%s", id, testkit.LoopbackAddr(port)))
	}
	return p, err
}

func (p *plan) java(dir string, args ...string) *exec.Cmd {
	// Compression libraries are unpacked into the temporary directory, and a kill would leave them there.
	args = slices.Concat([]string{"-Djava.io.tmpdir=" + dir, "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"}, p.JVM, args)
	cmd := javatest.Command(p.classPath, args...)
	if p.FullSpeed {
		cmd = exec.Command("java", append([]string{"-Xmx1g", "-XX:-UsePerfData", "-cp", p.classPath}, args...)...)
	}
	cmd.Dir = dir
	return cmd
}

func (p *plan) format(id int, dir, addr string) error {
	_, controller, _ := strings.Cut(p.voters[id], "@")
	listeners, advertised, protocols := "PLAINTEXT://"+addr, "PLAINTEXT://"+addr, "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT"
	for _, l := range p.Listeners {
		if l.Advertised == nil {
			l.Advertised = p.listening[l.Name]
		}
		listeners += "," + l.Name + "://" + p.listening[l.Name][id]
		advertised += "," + l.Name + "://" + l.Advertised[id]
		protocols += "," + l.Name + ":" + l.Protocol
	}
	settings := fmt.Sprintf(`process.roles=broker,controller
node.id=%d
controller.quorum.voters=%s
controller.listener.names=CONTROLLER
listeners=%s,CONTROLLER://%s
advertised.listeners=%s
inter.broker.listener.name=PLAINTEXT
listener.security.protocol.map=%s
default.replication.factor=%d
offsets.topic.replication.factor=%[7]d
transaction.state.log.replication.factor=%[7]d
min.insync.replicas=%d
transaction.state.log.min.isr=%[8]d
offsets.topic.num.partitions=%[7]d
transaction.state.log.num.partitions=1
log.dirs=data
num.network.threads=1
num.io.threads=4
auto.create.topics.enable=false
group.initial.rebalance.delay.ms=0
group.min.session.timeout.ms=1000
log.cleaner.dedupe.buffer.size=4194304
initial.broker.registration.timeout.ms=120000
`, id, strings.Join(p.voters, ","), listeners, controller, advertised, protocols, len(p.voters), len(p.voters)/2+1)
	if err := os.WriteFile(filepath.Join(dir, settingsFile), []byte(settings+strings.Join(p.Settings, "\n")), 0o600); err != nil {
		return err
	}
	return testkit.RunToEnd(p.java(dir, "kafka.tools.StorageTool", "format", "--cluster-id", p.clusterID, "--config", settingsFile), testkit.StartTimeout)
}

// ready succeeds once the broker lists itself, which it does when the controller has let it in.
func (p *plan) ready(id int, addr string) func(context.Context) error {
	return func(ctx context.Context) error {
		client, err := kgo.NewClient(kgo.SeedBrokers(addr), kgo.RequestRetries(0))
		if err != nil {
			return err
		}
		defer client.Close()
		cluster, err := (&kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{}}).RequestWith(ctx, client.SeedBrokers()[0])
		switch {
		case err != nil:
			return err
		case cluster.ClusterID == nil || *cluster.ClusterID != p.clusterID:
			return testkit.Final(fmt.Errorf("another cluster has the address %s", addr))
		case !slices.ContainsFunc(cluster.Brokers, func(b kmsg.MetadataResponseBroker) bool { return int(b.NodeID) == id }):
			return fmt.Errorf("broker %d is still fenced", id)
		}
		return nil
	}
}

// Without returns the seeds of the other brokers, which answer while this one is frozen.
func (c *Cluster) Without(broker *testkit.Node) Seeds {
	return slices.DeleteFunc(slices.Clone(c.Seeds), func(addr string) bool { return addr == broker.Addr() })
}
