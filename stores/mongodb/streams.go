package mongodb

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"weak"

	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// The listeners on one client share a change stream. It covers a collection while there is
// only one, then their database, then the deployment, as far as the role allows. It picks
// events by their shape and not by name, so listeners come and go without a new stream.

// maxStreams leaves most of the driver's default pool to other work.
const maxStreams = 32

var errWidened = errors.New("a wider stream has taken over")

// shared is what all the stores on one client have in common.
type shared struct {
	watchdog *connectionWatchdog
	streams  streams
}

// sharedByClient forgets a client along with its last store.
var sharedByClient = struct {
	sync.Mutex

	all map[*mongo.Client]weak.Pointer[shared]
}{all: map[*mongo.Client]weak.Pointer[shared]{}}

func sharedOn(client *mongo.Client) *shared {
	sharedByClient.Lock()
	defer sharedByClient.Unlock()
	common := sharedByClient.all[client].Value()
	if common == nil {
		common = &shared{watchdog: newConnectionWatchdog(client), streams: streams{client: client, open: map[scope]*stream{}, refused: map[scope]bool{}}}
		sharedByClient.all[client] = weak.Make(common)
		runtime.AddCleanup(common, forgetClient, client)
	}
	return common
}

func forgetClient(client *mongo.Client) {
	sharedByClient.Lock()
	defer sharedByClient.Unlock()
	if sharedByClient.all[client].Value() == nil {
		delete(sharedByClient.all, client)
	}
}

// scope is a collection, or without one a database, or without either the deployment.
type scope struct{ database, collection string }

func (s scope) covers(other scope) bool {
	return s == other || s.collection == "" && (s.database == "" || s.database == other.database)
}

// waker is given the lowest seq that may have become ready, or zero if that is not known.
type waker func(oldest sequence)

type streams struct {
	client *mongo.Client

	mu        sync.Mutex // It also guards each stream's listeners and running fields.
	open      map[scope]*stream
	refused   map[scope]bool // The role may not watch these.
	listening int
}

type stream struct {
	scope     scope
	listeners map[scope]map[*waker]bool
	running   bool
	stop      context.CancelCauseFunc

	ended chan struct{}
	err   error
}

func (all *streams) listen(ctx context.Context, to scope, wake waker) error {
	all.count(1)
	defer all.count(-1)
	for ctx.Err() == nil {
		joined, err := all.join(to, &wake)
		if err != nil {
			return err
		}
		select {
		case <-ctx.Done():
		case <-joined.ended:
			err = joined.err
		}
		if last := all.leave(joined, to, &wake); last {
			<-joined.ended
		}
		if tooWide := joined.scope != to && hasCode(err, codeUnauthorized); !tooWide && !errors.Is(err, errWidened) {
			return err
		}
	}
	return nil
}

// count forgets the refusals along with the last listener, since a role can gain privileges.
func (all *streams) count(listeners int) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.listening += listeners; all.listening == 0 {
		clear(all.refused)
	}
}

func (all *streams) join(to scope, wake *waker) (*stream, error) {
	all.mu.Lock()
	defer all.mu.Unlock()
	within := all.scopeFor(to)
	joined := all.open[within]
	if joined == nil {
		if within == to && len(all.open) >= maxStreams {
			return nil, fmt.Errorf("%w: the client has %d change streams, and each holds a connection; "+
				"grant find and changeStream on the whole database, or on all databases, so that they share one", evtoutbox.ErrSetup, maxStreams)
		}
		ctx, stop := context.WithCancelCause(context.Background())
		joined = &stream{scope: within, listeners: map[scope]map[*waker]bool{}, stop: stop, ended: make(chan struct{})}
		all.open[within] = joined
		go all.run(ctx, joined)
	}
	if joined.listeners[to] == nil {
		joined.listeners[to] = map[*waker]bool{}
	}
	if joined.listeners[to][wake] = true; joined.running {
		(*wake)(0)
	}
	return joined, nil
}

// scopeFor returns the scope of an open stream that covers the collection, or else the scope to open.
func (all *streams) scopeFor(collection scope) scope {
	deployment, database := scope{}, scope{database: collection.database}
	for _, covering := range []scope{deployment, database, collection} {
		if all.open[covering] != nil {
			return covering
		}
	}
	best := collection
	for other := range all.open {
		if other.database != collection.database && !all.refused[deployment] {
			return deployment
		} else if other.database == collection.database && !all.refused[database] {
			best = database
		}
	}
	return best
}

// leave stops a stream that has no other listener.
func (all *streams) leave(joined *stream, to scope, wake *waker) (last bool) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if delete(joined.listeners[to], wake); len(joined.listeners[to]) == 0 {
		delete(joined.listeners, to)
	}
	if last = len(joined.listeners) == 0; last {
		all.close(joined, context.Canceled)
	}
	return last
}

// close is called with the lock.
func (all *streams) close(s *stream, cause error) {
	if s.stop(cause); all.open[s.scope] == s {
		delete(all.open, s.scope)
	}
}

func (all *streams) run(ctx context.Context, s *stream) {
	err := watch(ctx, all.client, s.scope, func() { all.opened(s) }, func(written scope, oldest sequence) {
		all.mu.Lock()
		defer all.mu.Unlock()
		for wake := range s.listeners[written] {
			(*wake)(oldest)
		}
	})
	all.mu.Lock()
	defer all.mu.Unlock()
	if hasCode(err, codeUnauthorized) && len(s.listeners) > 0 {
		all.refused[s.scope] = true
	}
	all.close(s, err)
	s.err = context.Cause(ctx)
	close(s.ended)
}

// opened ends the streams that this one covers. Their listeners join it, and are woken then.
func (all *streams) opened(s *stream) {
	all.mu.Lock()
	defer all.mu.Unlock()
	s.running = true
	for _, wakes := range s.listeners {
		for wake := range wakes {
			(*wake)(0)
		}
	}
	for _, other := range all.open {
		if other.scope != s.scope && s.scope.covers(other.scope) {
			all.close(other, errWidened)
		}
	}
}
