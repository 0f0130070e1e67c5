//go:build unix

package chaos

import (
	"bufio"
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/evtoutbox/outbox/e2e/internal/clients"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/sqlite"
	"github.com/evtoutbox/outbox/transports/webhook"
)

// riggedRole is the real relay, between a store and a transport that are wrapped. A
// line on standard input arms a trap, and the relay prints its name when it springs.
type riggedRole struct {
	Lease, Retention                   time.Duration
	Store, Transport, Webhooks, Listen string
	AWSEndpoint                        string
	InFlight                           int
	Defect                             defect
}

// A trap is a fault at one step of a relay's work.
type trap string

const (
	crashAfterClaim   trap = "crash after the claim"
	crashAfterPublish trap = "crash after the publish"
	crashBeforeAck    trap = "crash before the ack"
	crashAfterAck     trap = "crash after the ack"
	freezeAfterClaim  trap = "freeze after the claim"
	freezeBeforeAck   trap = "freeze before the ack"
	claimReplyLost    trap = "claim's reply lost"
	ackNotWritten     trap = "ack not written"
	ackReplyLost      trap = "ack's reply lost"
	poolExhausted     trap = "pool exhausted"
	fileCannotGrow    trap = "file at its size limit"
)

var errTrapped = errors.New("the harness failed this call")

// poolSize is how many connections a relay has to its database.
const poolSize = 8

func (r riggedRole) play() error {
	store, err := plainStore(r.Store, r.Retention)
	if err != nil {
		return err
	}
	transport, err := plainTransport(r.Transport, r.AWSEndpoint)
	if err != nil {
		return err
	}
	rigged := &riggedStore{Store: store.Outbox, client: store, path: strings.TrimPrefix(r.Store, "sqlite:")}
	publish := evtoutbox.TransportFunc(func(ctx context.Context, msg evtoutbox.ClaimedMessage) error {
		err := transport.Publish(ctx, msg)
		if err == nil {
			rigged.signalIf(crashAfterPublish, syscall.SIGKILL)
		}
		return err
	})
	cfg := evtoutbox.Config{Lease: r.Lease, MaxInFlight: r.InFlight}
	for _, route := range webhookRoutes {
		hook, err := webhook.New(nil, webhook.Config{URL: r.Webhooks})
		if err != nil {
			return err
		}
		cfg.Routes = append(cfg.Routes, evtoutbox.Route{Topic: route + ".*", Transport: r.Defect.queue(hook)})
	}
	relay, err := evtoutbox.NewRelay(&defectiveStore{riggedStore: rigged, defect: r.Defect}, r.Defect.spoil(publish, store), cfg)
	if err != nil {
		return err
	}
	go rigged.takeOrders()
	go func() { panic(http.ListenAndServe(r.Listen, promhttp.Handler())) }()
	return relay.Run(context.Background())
}

type riggedStore struct {
	evtoutbox.Store

	client *clients.Store
	path   string // of a SQLite file

	mu    sync.Mutex
	armed trap
	hold  time.Duration
	// sprung goes on failing calls until the hold is over.
	sprung   trap
	sprungAt time.Time
}

func (s *riggedStore) Unwrap() evtoutbox.Store { return s.Store }

func (s *riggedStore) takeOrders() {
	for orders := bufio.NewScanner(os.Stdin); orders.Scan(); {
		hold, name, _ := strings.Cut(orders.Text(), " ")
		s.mu.Lock()
		s.armed, s.sprung = trap(name), ""
		s.hold, _ = time.ParseDuration(hold) // The harness printed it.
		s.mu.Unlock()
	}
}

// lies reports whether the trap is armed or holding, and for how long it holds.
func (s *riggedStore) lies(t trap) (time.Duration, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.hold, s.armed == t || s.sprung == t && time.Since(s.sprungAt) < s.hold
}

// springs reports whether the trap takes effect now.
func (s *riggedStore) springs(t trap) bool {
	s.mu.Lock()
	if s.armed == t {
		s.armed, s.sprung, s.sprungAt = "", t, time.Now()
		s.mu.Unlock()
		fmt.Println(t)
		return true
	}
	s.mu.Unlock()
	_, holding := s.lies(t)
	return holding
}

func (s *riggedStore) signalIf(t trap, signal syscall.Signal) {
	if s.springs(t) {
		_ = syscall.Kill(os.Getpid(), signal) // A process may always signal itself.
	}
}

func (s *riggedStore) Claim(ctx context.Context, req evtoutbox.ClaimRequest) (evtoutbox.Batch, error) {
	if _, armed := s.lies(fileCannotGrow); armed {
		if err := s.claimInFullFile(ctx, req); isDiskFull(err) {
			s.springs(fileCannotGrow)
			return nil, err
		}
	}
	batch, err := s.Store.Claim(ctx, req)
	if err != nil {
		return nil, err
	}
	msgs := batch.Messages()
	if len(msgs) > 0 && !req.Peek { // A peek owns nothing.
		s.signalIf(crashAfterClaim, syscall.SIGKILL)
		s.signalIf(freezeAfterClaim, syscall.SIGSTOP)
		if hold, armed := s.lies(poolExhausted); armed && s.exhaustPool(hold) {
			s.springs(poolExhausted)
		}
		if s.springs(claimReplyLost) {
			return nil, errTrapped
		}
	}
	return riggedBatch{Batch: batch, store: s, msgs: msgs}, nil
}

type riggedBatch struct {
	evtoutbox.Batch

	store *riggedStore
	msgs  []evtoutbox.ClaimedMessage
}

func (b riggedBatch) Messages() []evtoutbox.ClaimedMessage { return b.msgs }

func (b riggedBatch) Ack(ctx context.Context, msgs ...evtoutbox.ClaimedMessage) error {
	b.store.signalIf(crashBeforeAck, syscall.SIGKILL)
	b.store.signalIf(freezeBeforeAck, syscall.SIGSTOP)
	if b.store.springs(ackNotWritten) {
		return errTrapped
	}
	if err := b.Batch.Ack(ctx, msgs...); err != nil {
		return err
	}
	b.store.signalIf(crashAfterAck, syscall.SIGKILL)
	if b.store.springs(ackReplyLost) {
		return errTrapped
	}
	return nil
}

// exhaustPool takes every connection for a while, as the service around a relay
// might. It reports whether the store was then kept waiting.
func (s *riggedStore) exhaustPool(hold time.Duration) bool {
	const trial = 200 * time.Millisecond
	holding, release := context.WithTimeout(context.Background(), 2*trial+hold)
	context.AfterFunc(holding, release)
	for range poolSize {
		go s.holdConnection(holding)
	}
	time.Sleep(trial)
	ctx, cancel := context.WithTimeout(holding, trial)
	defer cancel()
	_, err := s.Lookup(ctx, "any")
	return err != nil && ctx.Err() != nil
}

func (s *riggedStore) holdConnection(ctx context.Context) {
	switch {
	case s.client.Postgres != nil:
		if conn, err := s.client.Postgres.Acquire(ctx); err == nil {
			context.AfterFunc(ctx, conn.Release)
		}
	case s.client.MongoDB == nil:
		if conn, err := cmp.Or(s.client.MySQL, s.client.SQLite).Conn(ctx); err == nil {
			context.AfterFunc(ctx, func() { _ = conn.Close() })
		}
	default:
		// This driver lends no connection, but a hello can wait on one for news.
		if hello, err := s.client.MongoDB.RunCommand(ctx, bson.M{"hello": 1}).Raw(); err == nil {
			s.client.MongoDB.RunCommand(ctx, bson.D{
				{Key: "hello", Value: 1}, {Key: "topologyVersion", Value: hello.Lookup("topologyVersion")}, {Key: "maxAwaitTimeMS", Value: 10_000},
			})
		}
	}
}

// claimInFullFile gets SQLITE_FULL with no small disk. It claims on a connection that
// may not make the file longer, once ballast has taken the free pages. A trigger on that
// connection has even a small claim need more. One that fits all the same is given back.
func (s *riggedStore) claimInFullFile(ctx context.Context, req evtoutbox.ClaimRequest) error {
	db, err := sql.Open("sqlite", s.path+"?_txlock=immediate&_pragma=busy_timeout(10000)&_pragma=max_page_count(1)")
	if err != nil {
		return err
	}
	defer db.Close()
	db.SetMaxOpenConns(1)
	if _, err := s.client.SQLite.ExecContext(ctx, "CREATE TABLE IF NOT EXISTS ballast (weight blob)"); err != nil {
		return err
	}
	defer s.client.SQLite.ExecContext(ctx, "DELETE FROM ballast") //nolint:errcheck // Ballast that stays does no harm.
	for size := 1 << 20; size > 1<<10; {
		if _, err := db.ExecContext(ctx, "INSERT INTO ballast VALUES (zeroblob(?))", size); err != nil {
			size /= 2
		}
	}
	if _, err := db.ExecContext(ctx, "CREATE TEMP TRIGGER weigh AFTER UPDATE ON outbox BEGIN INSERT INTO ballast VALUES (zeroblob(65536)); END"); err != nil {
		return err
	}
	cramped, err := sqlite.New(db, sqlite.Config{})
	if err != nil {
		return err
	}
	batch, err := cramped.Claim(ctx, req)
	if err != nil {
		return err
	}
	return batch.Close(ctx)
}
