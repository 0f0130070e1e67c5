//go:build unix

package redistest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit"
)

// MasterName is what a group's Sentinels call its primary.
const MasterName = "test"

// A Group is a primary, its replicas, and three Sentinels that fail over after a second.
type Group struct {
	// Servers begins with the first primary.
	Servers, Sentinels []*Server
}

// NewGroup starts a group, and waits until it could fail over.
func (f Flavor) NewGroup(t testing.TB, replicas int) *Group {
	t.Helper()
	g := &Group{Servers: []*Server{f.NewServer(t)}}
	for range replicas {
		g.Servers = append(g.Servers, f.NewReplica(t, g.Servers[0]))
	}
	for range 3 {
		g.Sentinels = append(g.Sentinels, f.start(t, []string{
			fmt.Sprintf("sentinel monitor %s %s %d 2", MasterName, testkit.Loopback, g.Servers[0].Port),
			"sentinel down-after-milliseconds " + MasterName + " 1000",
			"sentinel failover-timeout " + MasterName + " 3000",
		}, "--sentinel"))
	}
	_, err := g.Whole()
	require.NoError(t, err)
	return g
}

// Addrs returns those of the Sentinels.
func (g *Group) Addrs() (addrs []string) {
	for _, sentinel := range g.Sentinels {
		addrs = append(addrs, sentinel.Addr())
	}
	return addrs
}

// URL names the Sentinels and the primary.
func (g *Group) URL() string {
	return "redis://" + strings.Join(g.Addrs(), ",") + "?master_name=" + MasterName
}

// Primary waits until the Sentinels agree on a primary that is not the given one, which may be nil.
func (g *Group) Primary(not *Server) (primary *Server, err error) {
	err = testkit.Retry(testkit.StartTimeout, nil, func(ctx context.Context) (err error) {
		if primary, err = g.primary(ctx); err == nil && primary == not {
			err = errors.New("there has been no failover")
		}
		return err
	})
	return primary, err
}

func (g *Group) primary(ctx context.Context) (*Server, error) {
	var named []string
	for _, sentinel := range g.Sentinels {
		addr, err := sentinel.Do(ctx, "sentinel", "get-master-addr-by-name", MasterName).StringSlice()
		if err != nil {
			return nil, err
		}
		named = append(named, net.JoinHostPort(addr[0], addr[1]))
	}
	if len(slices.Compact(named)) > 1 {
		return nil, errors.New("the Sentinels disagree")
	}
	return g.Servers[slices.IndexFunc(g.Servers, func(s *Server) bool { return s.Addr() == named[0] })], nil
}

// Whole waits until every other server follows the primary, and each Sentinel knows them all.
func (g *Group) Whole() (primary *Server, err error) {
	err = testkit.Retry(testkit.StartTimeout, nil, func(ctx context.Context) (err error) {
		time.Sleep(200 * time.Millisecond) // Each try makes a dozen connections.
		if primary, err = g.primary(ctx); err != nil {
			return err
		}
		for _, s := range g.Servers {
			if s != primary {
				err = errors.Join(err, s.follows(ctx, primary))
			}
		}
		want := fmt.Sprintf("status=ok,address=%s,slaves=%d,sentinels=%d", primary.Addr(), len(g.Servers)-1, len(g.Sentinels))
		for _, sentinel := range g.Sentinels {
			if info, _ := sentinel.Do(ctx, "info", "sentinel").Text(); !strings.Contains(info, want) {
				err = errors.Join(err, fmt.Errorf("a Sentinel is not ready: %s", info))
			}
		}
		return err
	})
	return primary, err
}
