package natsjs

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// Config holds the options of a [Transport]. The zero value is ready to use.
type Config struct {
	_ [0]func() // Not comparable, so that it can gain any field.

	// SubjectPrefix goes before each topic, with no separator added. With "shop.", the topic
	// "orders.placed" is published to "shop.orders.placed".
	SubjectPrefix string
}

// Transport publishes to JetStream. It is an [evtoutbox.Transport], an
// [evtoutbox.Checker] and an [evtoutbox.Warner].
type Transport struct {
	subjectPrefix string
	sender        *sender
	streams       *streams
}

// New returns a transport on the caller's connection, which need not be up yet.
// It keeps a subscription and a few goroutines until the connection is closed, so
// make it once.
//
// While that connection is silent, or has used up its tries to reconnect, the
// transport uses a spare one that it opens with the same options.
func New(conn *nats.Conn, cfg Config) (*Transport, error) {
	if conn == nil {
		return nil, fmt.Errorf("natsjs: %w: the connection is nil; pass one from natsjs.Connect", evtoutbox.ErrSetup)
	}
	if fault := subjectFault(cfg.SubjectPrefix + "topic"); fault != "" {
		return nil, fmt.Errorf("natsjs: %w", evtoutbox.BadSetting("SubjectPrefix", "%.64q %s", cfg.SubjectPrefix, fault))
	}
	life, end := context.WithCancel(context.Background())
	link := newLink(life, conn)
	sender, err := newSender(link)
	if err != nil {
		end()
		return nil, fmt.Errorf("natsjs: %w", evtoutbox.BadSetup(errors.Join(err, conn.LastError()), "cannot subscribe to acks; pass an open connection"))
	}
	t := &Transport{subjectPrefix: cfg.SubjectPrefix, sender: sender, streams: &streams{api: api{link: link}}}
	// If the user's connection has already closed itself, closing it again sends no signal. So
	// close the spare when the transport is collected.
	runtime.AddCleanup(t, func(end context.CancelFunc) { end() }, end)
	return t, nil
}

// Publish sends one message and waits for a stream's ack, or for the context to
// end. While the connection is down it fails at once. If acks stop coming, it
// sends the message again every few seconds, under the same Nats-Msg-Id.
//
// An ack from a stream with interest retention counts only if a consumer takes the
// subject, since the stream otherwise discards the message.
func (t *Transport) Publish(ctx context.Context, msg evtoutbox.ClaimedMessage) error {
	defer runtime.KeepAlive(t)
	subject, err := t.subject(msg.Topic)
	if err != nil {
		return evtoutbox.Permanent(err)
	}
	header, err := header(msg)
	if err != nil {
		return evtoutbox.Permanent(err)
	}
	for {
		began := time.Now()
		ack, err := t.sender.publish(ctx, nats.Msg{Subject: subject, Header: header, Data: msg.Payload})
		if err != nil {
			return err
		}
		kept, err := t.streams.kept(ctx, subject, ack, began)
		if err != nil {
			return evtoutbox.Unavailable(fmt.Errorf("natsjs: %w", err))
		}
		if kept {
			if ack.Duplicate && !ack.resent {
				evtoutbox.ReportDuplicate(ctx, msg)
			}
			return nil
		}
		// A stream remembers the ID of a message that it discarded. Any relay would
		// choose this new ID, so retries are still dropped.
		header = maps.Clone(header)
		header.Set(nats.MsgIdHdr, fmt.Sprintf("%s~after-%d", msg.DeduplicationID(), ack.Sequence))
	}
}
