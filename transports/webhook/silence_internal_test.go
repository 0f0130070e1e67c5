package webhook

import (
	"context"
	"net"
	"net/http/httptrace"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

// hangingScene is a watch on a test's clock, with 500 requests that get no reply.
type hangingScene struct {
	watch   linkWatch
	hanging map[*activeRequest]context.Context
	probes  atomic.Int32
	full    atomic.Bool // New connections get no answer.
}

func newHangingScene(conn func() net.Conn) *hangingScene {
	s := &hangingScene{hanging: map[*activeRequest]context.Context{}}
	s.watch = linkWatch{waiting: map[*activeRequest]struct{}{}, cutOff: map[string]bool{}, probe: func(ctx context.Context, _ dialTarget) bool {
		if s.probes.Add(1); s.full.Load() {
			<-ctx.Done()
		}
		return ctx.Err() == nil
	}}
	for i := range 500 {
		ctx, e := s.send(strconv.Itoa(i), httptrace.GotConnInfo{Conn: conn()})
		s.hanging[e] = ctx
	}
	return s
}

func (s *hangingScene) send(id string, got httptrace.GotConnInfo) (context.Context, *activeRequest) {
	ctx, e := s.watch.begin(context.Background(), id)
	trace := httptrace.ContextClientTrace(ctx)
	trace.GetConn("endpoint:443")
	trace.GotConn(got)
	return ctx, e
}

func (s *hangingScene) replyEach(pause time.Duration, times int, got httptrace.GotConnInfo) {
	for range times {
		time.Sleep(pause)
		_, e := s.send("healthy", got)
		s.watch.end(e, true)
	}
}

// timeOut ends the hanging requests, and counts those that were cut off or put down to the link.
func (s *hangingScene) timeOut() (blamedOnLink int) {
	for e, ctx := range s.hanging {
		if link := s.watch.end(e, false); link.silent || ctx.Err() != nil {
			blamedOnLink++
		}
	}
	time.Sleep(time.Minute) // The watch ends.
	return blamedOnLink
}

func newConn() net.Conn { return new(net.UnixConn) }

func TestIndependentHangingRequestsCostFewProbes(t *testing.T) {
	for pause, most := range map[time.Duration]int32{100 * time.Millisecond: 0, 3 * time.Second: 30, 30 * time.Second: 30} {
		synctest.Test(t, func(t *testing.T) {
			s := newHangingScene(newConn)
			s.replyEach(pause, int(30*time.Second/pause), httptrace.GotConnInfo{Conn: newConn()})
			assert.Zero(t, s.timeOut())
			assert.LessOrEqual(t, s.probes.Load(), most, "with a reply each %s", pause)
		})
	}
}

// The hanging requests hold all the connections that the endpoint will take.
func TestIndependentRepliesOnOldConnectionsShowThatTheLinkWorks(t *testing.T) {
	const pause = 1500 * time.Millisecond
	shared := newConn()
	for name, c := range map[string]struct {
		hanging func() net.Conn
		healthy httptrace.GotConnInfo
		blamed  int
	}{
		"HTTP/1.1":                {newConn, httptrace.GotConnInfo{Conn: newConn(), Reused: true, WasIdle: true, IdleTime: pause}, 0},
		"HTTP/2":                  {func() net.Conn { return shared }, httptrace.GotConnInfo{Conn: shared, Reused: true}, 0},
		"but not on new ones":     {newConn, httptrace.GotConnInfo{Conn: newConn()}, 500},
		"even if they are reused": {newConn, httptrace.GotConnInfo{Conn: newConn(), Reused: true, WasIdle: true, IdleTime: time.Millisecond}, 500},
	} {
		synctest.Test(t, func(t *testing.T) {
			s := newHangingScene(c.hanging)
			s.full.Store(true)
			s.replyEach(pause, 10, c.healthy)
			s.full.Store(false)
			s.replyEach(pause, 4, c.healthy)
			assert.Equal(t, c.blamed, s.timeOut(), name)
		})
	}
}
