package postgres

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// Server makes pools that share a limit on connections, for a process that serves many
// databases of one server. At the limit, a pool that needs a connection closes the idle ones
// of the pool that was used longest ago. Half of the connections may listen for wake-ups.
// The stores on further pools look for work by turns.
type Server struct {
	slots, listening semaphore
	// taken has every *slot that is held.
	taken sync.Map
	// polling counts the tables that poll because they cannot listen.
	polling atomic.Int64
}

// NewServer returns a server that allows so many connections, which must be at least four.
func NewServer(maxConnections int) (*Server, error) {
	if maxConnections < 4 {
		return nil, evtoutbox.BadSetting("maxConnections", "is %d; make it at least 4", maxConnections)
	}
	return &Server{slots: make(semaphore, maxConnections), listening: make(semaphore, maxConnections/2)}, nil
}

// Connect is the package's [Connect], within the server's limit.
func (s *Server) Connect(url string) (*pgxpool.Pool, error) {
	member := &member{server: s}
	config, err := poolConfig(url, member.admit)
	if err != nil {
		return nil, err
	}
	config.PrepareConn = func(context.Context, *pgx.Conn) (bool, error) {
		member.lastUsed.Store(time.Now().UnixNano())
		return true, nil
	}
	pool, err := pgxpool.NewWithConfig(context.Background(), config)
	if err == nil {
		member.pool.Store(pool)
		connectionsOf(pool).server = s
	}
	return pool, err
}

func (s *Server) isFull() bool { return s != nil && len(s.slots) == cap(s.slots) }

// member is one of a server's pools.
type member struct {
	server   *Server
	pool     atomic.Pointer[pgxpool.Pool]
	lastUsed atomic.Int64
}

// admit waits for a slot for a connection, before its time to connect begins. The slot
// serves all of that connection's sockets, such as a second try without TLS.
func (m *member) admit(ctx context.Context, config *pgx.ConnConfig) (done func(), _ error) {
	slot, dial := &slot{member: m}, config.DialFunc
	config.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		leave, err := slot.use(ctx)
		if err != nil {
			return nil, err
		}
		conn, err := dial(ctx, network, address)
		if err != nil {
			leave()
			return nil, err
		}
		return socket{Conn: conn, leave: leave}, nil
	}
	return slot.use(ctx)
}

type socket struct {
	net.Conn

	leave func()
}

func (s socket) Close() error {
	defer s.leave()
	return s.Conn.Close()
}

// slot is the permission to have one connection open.
type slot struct {
	*member

	mu    sync.Mutex
	held  bool
	users int
}

// slotLingers is how long a slot is kept after its socket closes. That covers a second dial for the
// same connection, and lets the old backend exit.
const slotLingers = 50 * time.Millisecond

func (p *slot) use(ctx context.Context) (leave func(), _ error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.held {
		if err := p.server.awaitRoom(ctx); err != nil {
			return nil, err
		}
		p.held = true
		p.server.taken.Store(p, nil)
	}
	p.users++
	return sync.OnceFunc(func() { time.AfterFunc(slotLingers, p.leave) }), nil
}

func (p *slot) leave() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.users--; p.users == 0 {
		p.held = false
		p.server.taken.Delete(p)
		p.server.slots.leave()
	}
}

func (s *Server) awaitRoom(ctx context.Context) error {
	if s.slots.tryEnter() {
		return nil
	}
	waiting, stop := context.WithCancel(ctx)
	defer stop()
	go func() {
		for again := true; again; again = storekit.Sleep(waiting, 2*slotLingers) {
			s.closeIdle(context.WithoutCancel(ctx))
		}
	}()
	return s.slots.enter(ctx)
}

// closeIdle picks, of the pools that have idle connections, the one that was used longest ago.
func (s *Server) closeIdle(ctx context.Context) {
	var oldest *member
	for key := range s.taken.Range {
		slot, _ := key.(*slot)
		if pool := slot.pool.Load(); pool != nil && pool.Stat().IdleConns() > 0 && (oldest == nil || slot.lastUsed.Load() < oldest.lastUsed.Load()) {
			oldest = slot.member
		}
	}
	if oldest != nil {
		for _, conn := range oldest.pool.Load().AcquireAllIdle(ctx) {
			closeSoon(ctx, conn.Hijack())
		}
	}
}
