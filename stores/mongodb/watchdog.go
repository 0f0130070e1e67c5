package mongodb

import (
	"context"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/event"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/description"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/topology"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// After a network has dropped packets silently, a client hands out its dead connections one by
// one, and by default waits 30 seconds on each unanswered dial. This file resets those connections.
// The client is the user's, so that happens only when a new connection reaches the server
// and the client still cannot.

const (
	// callOverdue is how long a call waits before each probe.
	callOverdue = time.Second
	// trialDialTimeout allows for a slow link, and so bounds the trials under way.
	trialDialTimeout = 5 * time.Second
)

var errSilentConnections = errors.New("the client's connections had gone silent, and have been replaced")

// connectionWatchdog watches the calls of the stores on one client.
type connectionWatchdog struct {
	client *mongo.Client

	mu        sync.Mutex
	lastProbe time.Time
	// generation ends when the connections are replaced.
	generation    context.Context
	endGeneration context.CancelFunc
}

func newConnectionWatchdog(client *mongo.Client) *connectionWatchdog {
	r := &connectionWatchdog{client: client}
	r.generation, r.endGeneration = context.WithCancel(context.Background())
	return r
}

// watch probes the client for as long as a call is overdue. If its connections are
// replaced, the call is cut off, since it may be waiting on a dead one. The caller
// defers done, which explains that in the call's error.
func (r *connectionWatchdog) watch(ctx context.Context) (watched context.Context, done func(*error)) {
	watched, cancel := context.WithCancelCause(ctx)
	generation := r.currentGeneration()
	stopCutting := context.AfterFunc(generation, func() { cancel(errSilentConnections) })
	overdue := time.AfterFunc(callOverdue, func() { r.keepProbing(watched) })
	return watched, func(err *error) {
		overdue.Stop()
		stopCutting()
		cancel(nil)
		if *err != nil && errors.Is(context.Cause(watched), errSilentConnections) {
			*err = evtoutbox.Unavailable(fmt.Errorf("%w: %w", errSilentConnections, *err))
		}
	}
}

func (r *connectionWatchdog) currentGeneration() context.Context {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.generation
}

func (r *connectionWatchdog) keepProbing(call context.Context) {
	ticker := time.NewTicker(callOverdue / 4)
	defer ticker.Stop()
	for ; call.Err() == nil; <-ticker.C {
		r.mu.Lock()
		if time.Since(r.lastProbe) >= callOverdue {
			r.lastProbe = time.Now()
			go r.probe(r.generation)
		}
		r.mu.Unlock()
	}
}

func (r *connectionWatchdog) probe(generation context.Context) {
	servers, settings, ok := topologyOf(r.client)
	if !ok || !mongo.IsTimeout(r.ping(generation, callOverdue)) {
		return
	}
	began := time.Now()
	if tryNewConnection(generation, *settings, servers.Description().Servers) != nil {
		return
	}
	// The first ping may have met a server that was stalled for everyone.
	if err := r.ping(generation, callOverdue/2+2*time.Since(began)); mongo.IsTimeout(err) {
		r.replaceConnections(generation, servers, errors.As(err, new(topology.WaitQueueTimeoutError)))
	}
}

func (r *connectionWatchdog) ping(ctx context.Context, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return r.client.Ping(ctx, readpref.Primary())
}

// tryNewConnection logs in to one of the servers as the client would, unseen by its monitors.
func tryNewConnection(ctx context.Context, settings topology.Config, known []description.Server) error {
	ctx, cancel := context.WithTimeout(ctx, trialDialTimeout)
	defer cancel()
	if len(known) == 0 {
		return topology.ErrTopologyClosed
	}
	settings.URI, settings.ServerMonitor = "", nil
	settings.SeedList = column(known, func(server description.Server) string { return server.Addr.String() })
	settings.ServerOpts = append(slices.Clip(settings.ServerOpts),
		topology.WithMinConnections(func(uint64) uint64 { return 0 }),
		topology.WithServerMonitor(func(*event.ServerMonitor) *event.ServerMonitor { return nil }),
		topology.WithConnectionPoolMonitor(func(*event.PoolMonitor) *event.PoolMonitor { return nil }))
	trial, err := topology.New(&settings)
	if err == nil {
		err = trial.Connect()
	}
	if err != nil {
		return err
	}
	defer func() { go trial.Disconnect(context.WithoutCancel(ctx)) }() //nolint:errcheck // It can wait on a dead server.
	server, err := trial.SelectServer(ctx, writable{})
	if err != nil {
		return err
	}
	connection, err := server.Connection(ctx)
	if err != nil {
		return err
	}
	return connection.Close()
}

// writable selects the servers that take writes.
type writable struct{}

func (writable) SelectServer(_ description.Topology, servers []description.Server) ([]description.Server, error) {
	return slices.DeleteFunc(slices.Clone(servers), func(server description.Server) bool {
		return server.Kind != description.ServerKindRSPrimary && server.Kind != description.ServerKindMongos &&
			server.Kind != description.ServerKindLoadBalancer
	}), nil
}

// replaceConnections has the driver do what it does after a network error, which is to
// drop its idle connections and look for the servers afresh, and ends its dials.
func (r *connectionWatchdog) replaceConnections(generation context.Context, servers *topology.Topology, pingGotNoConnection bool) {
	var (
		found []*topology.Server
		dials []dial
	)
	for _, known := range servers.Description().Servers {
		if server, _ := servers.FindServer(known); server != nil {
			found, dials = append(found, server.Server), append(dials, dialsOf(server.Server)...)
		}
	}
	if pingGotNoConnection && len(dials) == 0 {
		return // The pool is only busy.
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if generation.Err() != nil {
		return
	}
	const anyGeneration = math.MaxUint64
	for _, server := range found {
		server.ProcessHandshakeError(topology.ConnectionError{Wrapped: errSilentConnections}, anyGeneration, nil)
	}
	for _, opening := range dials {
		opening.StopListening()
	}
	servers.RequestImmediateCheck()
	r.endGeneration()
	r.generation, r.endGeneration = context.WithCancel(context.Background())
	r.lastProbe = time.Now()
}

// The driver has no call to end a dial that hangs, or to change a running
// transaction's read preference. What follows is all that reads its unexported fields
// to do so. Each is found by name and type, so with a driver that has changed one, the
// store does without, and the tests of silent links and read preferences fail.

// privateField returns a field of the struct that owner points to. The value is not
// valid if there is no such field.
func privateField(owner any, name string) reflect.Value {
	pointer := reflect.ValueOf(owner)
	if pointer.Kind() != reflect.Pointer || pointer.Elem().Kind() != reflect.Struct {
		return reflect.Value{}
	}
	field := pointer.Elem().FieldByName(name)
	if !field.IsValid() {
		return field
	}
	return reflect.NewAt(field.Type(), field.Addr().UnsafePointer()).Elem()
}

func private[T any](owner any, name string) (value T, ok bool) {
	if field := privateField(owner, name); field.IsValid() {
		value, ok = field.Interface().(T)
	}
	return value, ok
}

// topologyOf returns the client's servers, and the settings by which it dials them.
func topologyOf(client *mongo.Client) (servers *topology.Topology, settings *topology.Config, ok bool) {
	servers, _ = private[*topology.Topology](client, "deployment")
	settings, ok = private[*topology.Config](servers, "cfg")
	return servers, settings, ok
}

type dial interface{ StopListening() bool } // It ends the dial.

// dialsOf returns the connections that a server's pool is still opening.
func dialsOf(server *topology.Server) (dials []dial) {
	pool, _ := private[any](server, "pool")
	guard, guarded := private[*sync.Cond](pool, "createConnectionsCond")
	connections := privateField(pool, "conns")
	if !guarded || connections.Kind() != reflect.Map {
		return nil
	}
	guard.L.Lock()
	defer guard.L.Unlock()
	for _, connection := range connections.Seq2() {
		opened, _ := private[chan struct{}](connection.Interface(), "connectDone")
		select {
		case <-opened:
		default:
			if opening, ok := private[dial](connection.Interface(), "connectListener"); ok && opened != nil {
				dials = append(dials, opening)
			}
		}
	}
	return dials
}

// readFromPrimary lets a transaction read though it has inherited a preference for
// secondaries, which the driver allows only to its writes.
func readFromPrimary(session *mongo.Session) (restore func()) {
	state, _ := private[any](session, "clientSession")
	inherited, ok := private[*readpref.ReadPref](state, "CurrentRp")
	if !ok || inherited == nil || inherited.Mode() == readpref.PrimaryMode {
		return func() {}
	}
	preference := privateField(state, "CurrentRp")
	preference.Set(reflect.ValueOf(readpref.Primary()))
	return func() { preference.Set(reflect.ValueOf(inherited)) }
}
