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

// Config holds the options of a [Transport]. The zero value is ready to use.
type Config struct {
	_ [0]func() // Not comparable, so that it can gain any field.

	// SubjectPrefix goes before each topic, as it is. With "shop.", the topic
	// "orders.placed" is published to "shop.orders.placed".
	SubjectPrefix string
}

// Transport publishes to JetStream. It is an [evtoutbox.Transport] and an
// [evtoutbox.Checker].
type Transport struct {
	conn          *nats.Conn
	subjectPrefix string
	replyPrefix   string
	outgoing      chan *attempt
	waiting       waitingAttempts
}

// outgoingRoom lets a burst of publishers queue without being parked twice.
const outgoingRoom = 2048

// New returns a transport on the caller's connection, which need not be up yet.
// It keeps one subscription and one goroutine until the connection is closed,
// so make it once.
func New(conn *nats.Conn, cfg Config) (*Transport, error) {
	if conn == nil {
		return nil, fmt.Errorf("natsjs: %w: the connection is nil; pass one from nats.Connect", evtoutbox.ErrSetup)
	}
	if fault := subjectFault(cfg.SubjectPrefix + "topic"); fault != "" {
		return nil, fmt.Errorf("natsjs: %w: SubjectPrefix %.64q %s", evtoutbox.ErrSetup, cfg.SubjectPrefix, fault)
	}
	t := &Transport{
		conn:          conn,
		subjectPrefix: cfg.SubjectPrefix,
		replyPrefix:   conn.NewInbox() + ".",
		outgoing:      make(chan *attempt, outgoingRoom),
	}
	// Listening before subscribing, which fails on a closed connection, means
	// that no close is missed.
	outages := conn.StatusChanged(nats.RECONNECTING, nats.DISCONNECTED, nats.CLOSED)
	if _, err := conn.Subscribe(t.replyPrefix+"*", t.receiveReply); err != nil {
		conn.RemoveStatusListener(outages)
		return nil, fmt.Errorf("natsjs: %w: cannot subscribe to acks; pass an open connection: %w",
			evtoutbox.ErrSetup, errors.Join(err, conn.LastError()))
	}
	go t.write(outages)
	return t, nil
}

// Publish sends one message and waits for a stream's ack, or for the context to
// end. While the connection is down it fails at once. If acks stop coming, it
// sends the message again every few seconds, under the same Nats-Msg-Id.
func (t *Transport) Publish(ctx context.Context, msg evtoutbox.ClaimedMessage) error {
	subject, err := t.subject(msg.Topic)
	if err != nil {
		return evtoutbox.Permanent(err)
	}
	header, err := header(msg)
	if err != nil {
		return evtoutbox.Permanent(err)
	}
	if ctx.Err() != nil {
		return t.noAck(ctx, subject)
	}

	a := &attempt{msg: nats.Msg{Subject: subject, Header: header, Data: msg.Payload}, outcome: make(chan error, 1)}
	if !t.waiting.add(a) {
		return t.connectionDown()
	}
	select {
	case t.outgoing <- a: // The usual case, which is cheaper on its own.
	default:
		select {
		case t.outgoing <- a:
		case err := <-a.outcome:
			return err
		case <-ctx.Done():
		}
	}
	select {
	case err := <-a.outcome:
		return err
	case <-ctx.Done():
		if t.waiting.take(a.id) == nil {
			return <-a.outcome // Whoever took it is about to say.
		}
		return t.noAck(ctx, subject)
	}
}

// write makes the calls on the connection for Publish. When a server stops
// reading, they block and heed no context.
func (t *Transport) write(outages <-chan nats.Status) {
	reply := []byte(t.replyPrefix)
	looks := time.NewTicker(silenceLook)
	defer looks.Stop()
	for {
		select {
		case a := <-t.outgoing:
			if t.waiting.get(a.id) == nil {
				continue
			}
			reply = strconv.AppendUint(reply[:len(t.replyPrefix)], a.id, idBase)
			a.msg.Reply = string(reply)
			t.sendOrFail(a)
		case <-looks.C:
			for _, a := range t.waiting.unanswered() {
				if a.msg.Reply != "" { // Otherwise it is still in the queue.
					a.resent.Store(true)
					t.sendOrFail(a)
				}
			}
		case <-outages:
			// No ack will come for what was sent on the old socket.
			closed := t.conn.IsClosed()
			t.waiting.failAll(t.connectionDown(), closed)
			if closed {
				return
			}
		}
	}
}

func (t *Transport) sendOrFail(a *attempt) {
	if err := t.send(&a.msg); err != nil && t.waiting.take(a.id) != nil {
		a.outcome <- err
	}
}

func (t *Transport) send(msg *nats.Msg) error {
	// The client would keep the message and send it on reconnecting, which may
	// be long after the attempt was given up.
	if !t.conn.IsConnected() {
		return t.connectionDown()
	}
	if err := t.conn.PublishMsg(msg); err != nil {
		return t.classifySend(err)
	}
	return nil
}

func (t *Transport) receiveReply(reply *nats.Msg) {
	id, err := strconv.ParseUint(reply.Subject[len(t.replyPrefix):], idBase, 64)
	if err != nil {
		return
	}
	a := t.waiting.get(id)
	if a == nil {
		return
	}
	err = classifyReply(a.msg.Subject, reply)
	if a.resent.Load() && isStillStoring(err) {
		return // The first copy's ack is to come.
	}
	if t.waiting.take(id) != nil {
		a.outcome <- err
	}
}
