package natsjs

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// outgoingBuffer lets a burst of publishes queue without blocking.
const outgoingBuffer = 2048

// A sender publishes on whichever connection its link provides, and matches up the acks.
type sender struct {
	link     *link
	outgoing chan *attempt
	waiting  waitingAttempts
}

func newSender(link *link) (*sender, error) {
	s := &sender{link: link, outgoing: make(chan *attempt, outgoingBuffer)}
	s.waiting.replyPrefix = link.userConn.NewInbox() + "."
	if _, err := link.userConn.Subscribe(s.replies(), s.receiveReply); err != nil {
		return nil, err
	}
	go func() {
		for link.life.Err() == nil {
			conn := link.current.Load()
			go s.write(conn)
			<-conn.inUse.Done()
		}
		s.waiting.failAll(s.closed(), true)
	}()
	return s, nil
}

func (s *sender) replies() string { return s.waiting.replyPrefix + "*" }

func (s *sender) closed() error { return fmt.Errorf("natsjs: %w", context.Cause(s.link.life)) }

func (s *sender) down(conn *nats.Conn) error { return fmt.Errorf("natsjs: %w", s.link.down(conn)) }

func (s *sender) publish(ctx context.Context, msg nats.Msg) (pubAck, error) {
	if ctx.Err() != nil {
		return pubAck{}, s.noAck(ctx, msg.Subject)
	}
	a := &attempt{msg: msg, outcome: make(chan error, 1)}
	if !s.waiting.add(a) {
		return pubAck{}, s.closed()
	}
	err := s.awaitOutcome(ctx, a)
	return a.ack, err
}

func (s *sender) awaitOutcome(ctx context.Context, a *attempt) error {
	select {
	case s.outgoing <- a: // The usual case, which is cheaper on its own.
	default:
		select {
		case s.outgoing <- a:
		case err := <-a.outcome:
			return err
		case <-ctx.Done():
		}
	}
	select {
	case err := <-a.outcome:
		return err
	case <-ctx.Done():
		if s.waiting.take(a.id) == nil {
			return <-a.outcome // Whoever took the attempt is about to send its outcome.
		}
		return s.noAck(ctx, a.msg.Subject)
	}
}

// write makes all the calls on one connection, since they block and ignore contexts when a
// server stops reading.
func (s *sender) write(conn *activeConn) {
	outages := conn.StatusChanged(nats.RECONNECTING, nats.DISCONNECTED, nats.CLOSED)
	defer conn.RemoveStatusListener(outages)
	if conn.Conn != s.link.userConn {
		if _, err := conn.Subscribe(s.replies(), s.receiveReply); err != nil {
			conn.Close() // The link will open another.
		}
	}
	s.sendAgain(conn, s.waiting.all())

	checks := time.NewTicker(resendCheckInterval)
	defer checks.Stop()
	for conn.inUse.Err() == nil {
		select {
		case a := <-s.outgoing:
			if s.waiting.get(a.id) != nil {
				s.send(conn, a)
			}
		case <-checks.C:
			s.sendAgain(conn, s.waiting.unanswered())
		case <-outages:
			// No ack will come for what was sent on the old socket.
			if err := s.down(conn.Conn); conn.inUse.Err() == nil {
				s.waiting.failAll(err, false)
			}
		case <-conn.inUse.Done():
		}
	}
}

func (s *sender) sendAgain(conn *activeConn, attempts []*attempt) {
	for _, a := range attempts {
		if a.sends.Load() > 0 && conn.inUse.Err() == nil { // Otherwise it is still in the queue.
			s.send(conn, a)
		}
	}
}

func (s *sender) send(conn *activeConn, a *attempt) {
	a.sends.Add(1)
	var err error
	// The client would keep the message and send it on reconnecting, which may
	// be long after the attempt was given up.
	if !conn.IsConnected() {
		err = s.down(conn.Conn)
	} else if err = conn.PublishMsg(&a.msg); err != nil {
		err = classifySend(conn.Conn, err)
	}
	if err != nil && s.waiting.take(a.id) != nil {
		a.outcome <- err
	}
}

func (s *sender) receiveReply(reply *nats.Msg) {
	s.link.silence.Heard()
	id, err := strconv.ParseUint(reply.Subject[len(s.waiting.replyPrefix):], idBase, 64)
	if err != nil {
		return
	}
	a := s.waiting.get(id)
	if a == nil {
		return
	}
	ack, err := classifyReply(a.msg.Subject, reply)
	ack.resent = a.sends.Load() > 1
	if ack.resent && errors.Is(err, errNotStoredYet) {
		return // The first copy's ack is to come.
	}
	if s.waiting.take(id) != nil {
		a.ack = ack
		a.outcome <- err
	}
}

// noAck explains a context that ended first.
func (s *sender) noAck(ctx context.Context, subject string) error {
	err := fmt.Errorf("natsjs: no ack for %q: %w", subject, ctx.Err())
	if errors.Is(err, context.DeadlineExceeded) {
		if last := lastViolation(s.link.current.Load().Conn); forbids(last, subject) || forbids(last, s.replies()) {
			err = fmt.Errorf("%w; grant the NATS user that permission: %w", err, last)
		}
	}
	return evtoutbox.Unavailable(err)
}
