package driverkit

import (
	"context"
	"sync"
)

// Finder lists the outboxes that a pattern stands for. In a pattern, a * is any text.
type Finder struct {
	// Find is called every few seconds, so it must stay cheap with hundreds. It returns only what is,
	// or could be made, of the request's kind: never a queue, nor a table that only has a matching name.
	// After an error the binary keeps its last answer.
	Find func(ctx context.Context) ([]Tenant, error)

	// Close may be nil.
	Close func()
}

// Tenant is one outbox that a pattern has found.
type Tenant struct {
	// Name is the names that the patterns matched, joined by dots, as in "tenant_7".
	Name string

	// URL and Table replace the request's unless they are empty, and Flags those of the same names.
	// A found name is no pattern, so leave out any that has a * in it.
	URL, Table string
	Flags      map[string]string

	// Missing says that the schema, database or file is there, but has no such table yet.
	// The binary skips it, unless it has been told to migrate.
	Missing bool
}

// Clients lets the stores of one process share pools and clients. The zero value is ready to use.
// The binary gives the same one to requests whose secrets and files are the same.
type Clients struct {
	mu   sync.Mutex
	open map[any]*sharedClient
}

type sharedClient struct {
	client any
	close  func()
	users  int
}

// Share returns the client that is open under the key, or else opens one, which must not wait for a
// server. The key has all that the client depends on, such as its URL. The client is closed when all
// its users have called release. With no Clients, each call opens its own.
func Share[Client any](clients *Clients, key string, open func() (Client, func(), error)) (_ Client, release func(), _ error) {
	if clients == nil {
		return open()
	}
	type typedKey string // A type for each Client, which keeps drivers apart.
	clients.mu.Lock()
	defer clients.mu.Unlock()
	shared := clients.open[typedKey(key)]
	if shared == nil {
		client, closeClient, err := open()
		if err != nil {
			return client, nil, err
		}
		if shared = (&sharedClient{client: client, close: closeClient}); clients.open == nil {
			clients.open = map[any]*sharedClient{}
		}
		clients.open[typedKey(key)] = shared
	}
	shared.users++
	client, _ := shared.client.(Client)
	return client, sync.OnceFunc(func() { clients.release(typedKey(key), shared) }), nil
}

func (c *Clients) release(key any, shared *sharedClient) {
	c.mu.Lock()
	shared.users--
	last := shared.users == 0
	if last {
		delete(c.open, key)
	}
	c.mu.Unlock()
	if last {
		shared.close()
	}
}
