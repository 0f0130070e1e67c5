package redis

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"sync"
	"time"

	goredis "github.com/redis/go-redis/v9"
)

const (
	askTimeout = 2 * time.Second

	// usualViewAge is how often Sentinels are asked while nothing seems wrong.
	usualViewAge = 5 * time.Second

	// A Sentinel pings everything once a second. The gap between these two makes sure that
	// one which is cut off has lost its majority before it calls a replica down.
	peerLostAfter    = 1500 * time.Millisecond
	replicaDownAfter = 3 * time.Second
)

// sentinels are asked directly, since go-redis's failover client does not tell which
// replicas they could promote.
type sentinels struct {
	addrs                    []string
	name, username, password string

	mu      sync.Mutex
	last    view
	askedAt time.Time
}

// A view is what one Sentinel knows.
type view struct {
	primary string
	// replicas counts all that the Sentinel knows of. Those that are down cannot be promoted.
	// Only a Sentinel that reaches a majority counts any as down, since otherwise the others
	// may be promoting one now.
	replicas, down int
	hasMajority    bool
}

// view returns what the Sentinels said at most age ago. While none answers, it keeps the last
// primary and counts no replica as down.
func (d *Dialer) view(ctx context.Context, age time.Duration) (view, error) {
	s := d.sentinels
	s.mu.Lock()
	last, fresh := s.last, time.Since(s.askedAt) < age
	s.mu.Unlock()
	if fresh {
		return last, nil
	}

	v, err := s.askAll(ctx, d.options)
	if err != nil && (last.primary == "" || ctx.Err() != nil) {
		return v, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil {
		v = view{primary: s.last.primary, replicas: s.last.replicas}
	}
	s.last, s.askedAt = v, time.Now()
	return v, nil
}

// askAll returns the first view that has a majority, or else any.
func (s *sentinels) askAll(ctx context.Context, o goredis.Options) (best view, err error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	type answer struct {
		view view
		err  error
	}
	answers := make(chan answer, len(s.addrs))
	for _, addr := range s.addrs {
		go func() {
			v, err := s.ask(ctx, goredis.Options{Addr: addr, Username: s.username, Password: s.password, TLSConfig: o.TLSConfig, Dialer: o.Dialer})
			if err != nil {
				err = fmt.Errorf("the Sentinel at %s: %w", addr, err)
			}
			answers <- answer{v, err}
		}()
	}
	for range s.addrs {
		switch a := <-answers; {
		case a.view.hasMajority:
			return a.view, nil
		case a.err == nil:
			best = a.view
		case err == nil || errors.As(a.err, new(*setupError)):
			err = a.err
		}
	}
	if best.primary == "" {
		return best, err
	}
	return best, nil
}

func (s *sentinels) ask(ctx context.Context, o goredis.Options) (view, error) {
	l, err := openLink(ctx, o)
	if err != nil {
		return view{}, explainLogin(err)
	}
	defer l.close()
	primary := goredis.NewStringSliceCmd(ctx, "sentinel", "get-master-addr-by-name", s.name)
	replicas := goredis.NewMapStringStringSliceCmd(ctx, "sentinel", "replicas", s.name)
	peers := goredis.NewMapStringStringSliceCmd(ctx, "sentinel", "sentinels", s.name)
	switch err := cmp.Or(l.run(ctx, replicas, peers, primary), replicas.Err(), peers.Err(), primary.Err()); {
	case replied(err, "No such master"):
		return view{}, &setupError{err, "correct master_name in the URL"}
	case isForbidden(err):
		return view{}, &setupError{err, "with master_name, the hosts must be Sentinels that let the user run SENTINEL"}
	case err != nil:
		return view{}, explainLogin(err)
	case len(primary.Val()) != 2:
		return view{}, errors.New("it named no primary")
	}

	inTouch := 1
	for _, peer := range peers.Val() {
		if unheardFor(peer) < peerLostAfter {
			inTouch++
		}
	}
	v := view{
		primary:  net.JoinHostPort(primary.Val()[0], primary.Val()[1]),
		replicas: len(replicas.Val()), hasMajority: 2*inTouch > len(peers.Val())+1,
	}
	for _, replica := range replicas.Val() {
		if v.hasMajority && unheardFor(replica) >= replicaDownAfter {
			v.down++
		}
	}
	return v, nil
}

// unheardFor is the time since a node answered the Sentinel. The Sentinel's own "down" flag is
// too slow: by default it takes half a minute, and as long again for the old primary after a
// failover.
func unheardFor(node map[string]string) time.Duration {
	milliseconds, _ := strconv.Atoi(node["last-ok-ping-reply"])
	return time.Duration(milliseconds) * time.Millisecond
}

// checkPrimary fails if the Sentinels have replaced the link's server, which may not know.
func (d *Dialer) checkPrimary(ctx context.Context, l *link, age time.Duration) (view, error) {
	if d.sentinels == nil {
		return view{}, nil
	}
	v, err := d.view(ctx, age)
	if err == nil && v.primary != l.addr {
		err = fmt.Errorf("the primary has moved from %s to %s", l.addr, v.primary)
	}
	return v, err
}
