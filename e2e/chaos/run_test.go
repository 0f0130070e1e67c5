//go:build unix

package chaos

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/e2e/internal/clients"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/sleep"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/awstest"
)

// A short lease and few messages in flight make each fault's wake short. All else is
// at its default.
const (
	shortLease = 2 * time.Second
	// On a busy machine, a call to MongoDB can outlast the short one.
	mongoLease  = 5 * time.Second
	poll        = time.Second
	maxInFlight = 300 // Each of the three routes has a third.

	relayCount    = 3
	producerCount = 3
)

type settings struct {
	seed uint64
	// rate is the messages a second of all producers together. At zero there are none.
	rate int
	// inFlight replaces maxInFlight.
	inFlight int
	// enough, if set, is the number of messages after which they slow down to calmRate.
	enough    int64
	retention time.Duration
	// troubleAlone is how long a webhook's trouble lasts when it is the only fault.
	troubleAlone time.Duration
	// defect, if set, is in the only relay.
	defect defect
	// plain has every relay be the real binary. Otherwise the first is rigged.
	plain bool
}

// A run is one set of servers and processes, from their start to the verdict.
type run struct {
	t *testing.T
	settings

	lease       time.Duration
	database    database
	broker      destination
	webhooks    *webhooks
	relays      []*relay
	producers   []*process
	wrongClocks []string

	// The harness's own connection, which goes through no proxy.
	store *clients.Store
	admin *evtoutbox.Admin
	books books

	began   time.Time
	tally   tally
	logDir  string
	journal *log.Logger
}

type relay struct {
	*process

	program           string
	metricsAddr       string
	toStore, toBroker *link
	sprung            chan string
}

func startRun(t *testing.T, topology topology, s settings) *run {
	t.Helper()
	r := &run{t: t, settings: s, lease: cmp.Or(topology.lease, shortLease), database: topology.start(t), broker: topology.broker(t)}
	r.webhooks = startWebhooks(t)
	r.openLogs()
	r.openStore()

	var program string
	if s.defect == "" {
		program = testkit.BuildBinary(t, "github.com/evtoutbox/outbox/cmd/evtoutbox")
	}
	// SQLite's clock is that of its machine, which all of its relays share.
	if canSkewClock && !s.plain && r.store.SQLite == nil {
		r.wrongClocks = withWrongClocks(t, program)
	}
	for i := range relayCount {
		if i == 0 && !s.plain {
			r.startRelay(i, "")
		} else if s.defect == "" {
			r.startRelay(i, program)
		}
	}
	for i := uint64(0); i < producerCount && s.rate > 0; i++ {
		actor := role{Producer: &producerRole{Store: r.database.url, Seed: s.seed + i, Rate: s.rate / producerCount, Tellers: r.database.tellers}}
		r.producers = append(r.producers, r.newProcess(fmt.Sprint("producer-", i), actor.command, r.tally.hearProducer))
	}
	if topology.oldSnapshots && *scaleFlag > 0 { // A short run leaves too few dead rows to matter.
		r.keepSnapshots()
	}
	if s.rate > 0 {
		var pacing sync.WaitGroup
		pacing.Go(func() { r.keepPacing(t.Context()) })
		t.Cleanup(pacing.Wait)
	}
	r.began = time.Now()
	return r
}

// keepPacing slows the producers while the relays are behind. On a machine that is too
// slow for the rate, the backlog would grow without end, and each message would cost more.
func (r *run) keepPacing(ctx context.Context) {
	const (
		mostBacklog = 3000
		trickle     = 30 // Traps need some traffic.
	)
	for sleep.For(ctx, 250*time.Millisecond) {
		counting, cancel := context.WithTimeout(ctx, 2*time.Second)
		backlog, err := r.books.backlog(counting)
		cancel()
		rate := r.rate
		if err != nil || backlog > mostBacklog {
			rate = min(rate, trickle)
		} else if r.enough > 0 && r.tally.messages.Load() >= r.enough {
			rate = min(rate, calmRate)
		}
		for _, producer := range r.producers {
			_ = producer.tell(rate / producerCount) // It may have been killed.
		}
	}
}

func (r *run) openLogs() {
	var err error
	r.logDir, err = os.MkdirTemp("", "evtoutbox-chaos-")
	require.NoError(r.t, err)
	file, err := os.Create(filepath.Join(r.logDir, "faults.log"))
	require.NoError(r.t, err)
	r.journal = log.New(file, "", log.Ltime|log.Lmicroseconds)
	r.t.Cleanup(func() {
		_ = file.Close()
		if r.t.Failed() || *keepFlag {
			r.t.Logf("the seed was %d, and the logs are kept in %s", r.seed, r.logDir)
		} else {
			_ = os.RemoveAll(r.logDir)
		}
	})
}

func (r *run) openStore() {
	var err error
	r.store, err = clients.Open(r.database.url)
	require.NoError(r.t, err)
	r.t.Cleanup(r.store.Close)
	r.books = booksOf(r.store)
	require.NoError(r.t, await("the outbox is made", r.store.Outbox.Migrate))
	require.NoError(r.t, r.books.create(context.Background()))
	r.admin, err = evtoutbox.NewAdmin(r.store.Outbox, evtoutbox.AdminConfig{Logger: slog.New(slog.DiscardHandler)})
	require.NoError(r.t, err)
}

// startRelay runs the program, or with none a rigged relay.
func (r *run) startRelay(number int, program string) {
	rel := &relay{program: program, metricsAddr: testkit.FreeAddr(r.t), sprung: make(chan string, 1)}
	var storeURL, brokerURL string
	rel.toStore, storeURL = newLink(r.t, r.database.url, r.database.addrs)
	rel.toBroker, brokerURL = r.broker.link(r.t, number)

	routes, inFlight := r.webhooks.routesFile(r.t), cmp.Or(r.inFlight, maxInFlight)
	command := func() (*exec.Cmd, error) {
		cmd := exec.Command(rel.program, "relay", "--config", routes, "--store", storeURL, "--transport", brokerURL, "--listen", rel.metricsAddr,
			"--lease", r.lease.String(), "--max-in-flight", strconv.Itoa(inFlight), "--retention", r.retention.String())
		cmd.Args = append(cmd.Args, rel.toBroker.flags...)
		if endpoint := rel.toBroker.awsEndpoint; endpoint != "" {
			cmd.Env = append(os.Environ(), "AWS_ENDPOINT_URL="+endpoint, "AWS_REGION="+awstest.Config(endpoint).Region)
		}
		return cmd, nil
	}
	if program == "" {
		command = role{Relay: &riggedRole{
			Store: withPoolSize(storeURL) + r.database.driverNeeds, Transport: brokerURL, Webhooks: r.webhooks.url, Listen: rel.metricsAddr,
			InFlight: inFlight, Lease: r.lease, Retention: r.retention, Defect: r.defect, AWSEndpoint: rel.toBroker.awsEndpoint,
		}}.command
	}
	rel.process = r.newProcess(fmt.Sprint("relay-", number), command, func(line string) { rel.sprung <- line })
	r.relays = append(r.relays, rel)
}

func withPoolSize(url string) string {
	scheme, _, _ := strings.Cut(url, ":")
	option := map[string]string{"postgres": "pool_max_conns", "mongodb": "maxPoolSize"}[scheme]
	if option == "" {
		return url
	}
	address, query, _ := strings.Cut(url, "?")
	return strings.TrimSuffix(fmt.Sprint(address, "?", option, "=", poolSize, "&", query), "&")
}

// finish stops the producers, lets the relays drain the outbox, and judges the run.
func (r *run) finish() (verdict, error) {
	var err error
	for _, producer := range r.producers {
		err = cmp.Or(err, producer.checkAlive())
		producer.Kill()
	}
	for _, relay := range r.relays {
		err = cmp.Or(err, relay.checkAlive())
	}
	// A commit can land after its producer has died, so the table is read until it
	// is the same on both sides of a drain.
	var postings []posting
	for known := -1; err == nil && known != len(postings); {
		known = len(postings)
		err = cmp.Or(r.awaitCaughtUp(), await("the postings are read", func(ctx context.Context) (err error) {
			postings, err = r.books.postings(ctx)
			return err
		}))
	}
	if err != nil {
		return verdict{}, err
	}
	return r.judge(postings)
}
