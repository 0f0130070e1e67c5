//go:build unix

package chaos

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit/redistest"
	"github.com/evtoutbox/outbox/transports/redis"
)

// A redisBroker is one server, or a group with Sentinels. Relays reach a group's servers
// directly, since they go by the addresses that the Sentinels give.
type redisBroker struct {
	server *redistest.Server
	group  *redistest.Group
}

func redisAlone(t *testing.T) destination { return &redisBroker{server: redistest.Redis.NewServer(t)} }

func redisWithSentinels(t *testing.T) destination {
	return &redisBroker{group: redistest.Redis.NewGroup(t, 2)}
}

func redisTransport(address string) (evtoutbox.Transport, error) {
	dialer, err := redis.Connect(address)
	if err != nil {
		return nil, err
	}
	return redis.New(dialer, redis.Config{})
}

func (b *redisBroker) link(t *testing.T, _ int) (*link, string) {
	if b.group != nil {
		return newLink(t, b.group.URL(), b.group.Addrs())
	}
	return newLink(t, b.server.URL(), []string{b.server.Addr()})
}

func (*redisBroker) dropsRepeatsFor() time.Duration { return 0 }

func (b *redisBroker) faults() []fault {
	if b.group == nil {
		return []fault{serverFault("Redis killed", func(s *strike) error {
			b.server.Kill()
			time.Sleep(s.hold)
			return s.serviceReturns(b.server.Start())
		})}
	}
	kill := func(_ *strike, primary *redistest.Server) error {
		primary.Kill()
		return nil
	}
	return []fault{
		b.losePrimary("Redis's primary killed", kill, (*redistest.Server).Start),
		// It wakes believing that it is still the primary.
		b.losePrimary("Redis's primary frozen", func(_ *strike, primary *redistest.Server) error { return primary.Freeze() }, (*redistest.Server).Thaw),
		b.losePrimary("Redis's lagging replica promoted", b.killAheadOfItsHeir, func(primary *redistest.Server) error {
			return cmp.Or(primary.Start(), b.forgetHeir())
		}),
	}
}

func (b *redisBroker) losePrimary(name string, lose func(*strike, *redistest.Server) error, bringBack func(*redistest.Server) error) fault {
	return serverFault(name, func(s *strike) error {
		primary, err := b.group.Whole()
		if err != nil {
			return err
		}
		if err := lose(s, primary); err != nil {
			return err
		}
		_, err = b.group.Primary(primary)
		if err := cmp.Or(s.serviceReturns(err), bringBack(primary)); err != nil {
			return err
		}
		_, err = b.group.Whole()
		return err
	})
}

// killAheadOfItsHeir cuts off the only replica that may be promoted. What the other two
// take meanwhile is undone.
func (b *redisBroker) killAheadOfItsHeir(s *strike, primary *redistest.Server) error {
	replicas := slices.DeleteFunc(slices.Clone(b.group.Servers), func(server *redistest.Server) bool { return server == primary })
	ctx := context.Background()
	err := cmp.Or(replicas[1].Do(ctx, "config", "set", "replica-priority", 0).Err(), replicas[0].CutReplication(ctx, true))
	time.Sleep(time.Second + s.hold)
	primary.Kill()
	return err
}

// forgetHeir rewrites the files too, since the failover saved the settings in them.
func (b *redisBroker) forgetHeir() (err error) {
	ctx := context.Background()
	for _, server := range b.group.Servers {
		err = cmp.Or(err, await("a server is set back", func(context.Context) error {
			return cmp.Or(server.CutReplication(ctx, false), server.Do(ctx, "config", "set", "replica-priority", 100).Err(), server.Do(ctx, "config", "rewrite").Err())
		}))
	}
	return err
}

// readAll merges the topics' streams by the time in each entry's ID. That has no order within
// a millisecond, so such entries get the benefit of the doubt.
func (b *redisBroker) readAll(postings []posting, visit func(arrival)) (err error) {
	server := b.server
	if b.group != nil {
		if server, err = b.group.Whole(); err != nil {
			return err
		}
	}
	streams, err := server.Do(context.Background(), "keys", "*").StringSlice()
	if err != nil {
		return err
	}
	var arrivals []arrival
	for _, stream := range streams {
		for after := "0"; ; {
			entries, err := server.Entries(context.Background(), stream, after, 5000)
			if err != nil {
				return err
			}
			if len(entries) == 0 {
				break
			}
			for _, entry := range entries {
				after = entry.ID
				at, _ := strconv.ParseInt(strings.Split(entry.ID, "-")[0], 10, 64) // The server wrote it.
				arrivals = append(arrivals, arrival{entry.Values[evtoutbox.HeaderID].(string), []byte(entry.Values["payload"].(string)), time.UnixMilli(at)})
			}
		}
	}
	visitByTime(arrivals, placesOf(postings), visit)
	return nil
}

// placesOf numbers the messages' IDs in the order of their commits.
func placesOf(postings []posting) map[string]int {
	place := map[string]int{}
	for _, p := range postings {
		for _, msg := range p.messages() {
			place[msg.ID] = len(place)
		}
	}
	return place
}

func visitByTime(arrivals []arrival, place map[string]int, visit func(arrival)) {
	slices.SortFunc(arrivals, func(x, y arrival) int { return cmp.Or(x.at.Compare(y.at), place[x.id]-place[y.id]) })
	for _, a := range arrivals {
		visit(a)
	}
}
