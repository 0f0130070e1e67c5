package sqs

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/receiverkit"
	"github.com/evtoutbox/outbox/transports/awskit"
)

const (
	defaultConcurrency = 4
	defaultVisibility  = 30 * time.Second

	// SQS refuses to hide a message beyond twelve hours after its receipt, so there must be
	// room left for extensions.
	maxVisibility = time.Hour
)

// ReceiverConfig holds the options of a [Receiver]. QueueURL is required.
type ReceiverConfig struct {
	_ [0]func() // Not comparable, so that it can gain any field.

	// QueueURL is as in [Config].
	QueueURL string

	// IDHeader names the attribute, in any letter case, that holds the ID of a message with no
	// Outbox-Id. If it is empty, such a message has the ID that SQS or SNS gave it.
	IDHeader string

	// Concurrency is how many batches are fetched and stored at once. The default is 4.
	Concurrency int

	// BatchSize is the most messages in one commit. The default, and SQS's limit, is 10.
	BatchSize int

	// VisibilityTimeout is how long a dead receiver's messages stay hidden. A live receiver
	// extends it while the inbox is slow or down, up to SQS's twelve hours. It may be from a
	// second to an hour. The default is 30 seconds.
	VisibilityTimeout time.Duration

	// ShutdownTimeout is how long storing and deleting fetched messages
	// may go on after the context of Run ends. The default is ten seconds.
	ShutdownTimeout time.Duration

	// Logger gets the receiver's log. The default is slog.Default().
	Logger *slog.Logger
}

// Receiver moves messages from a queue into an inbox, and deletes each once it is committed
// there. From a FIFO queue it keeps each group's order, with any number of receivers.
//
// It removes SNS's envelope without checking the signature, since the queue's policy decides
// who may send. A message from another producer has its group as its key, and the name of the
// queue or the SNS topic as its topic. A message that cannot be decoded is set aside unchanged,
// with "Undecoded-" before the names of its attributes.
//
// A poll lasts 20 seconds, so an idle receiver takes up to 24 to notice a silent connection. If
// SQS gives messages to a poll that a stop has just cancelled, they stay hidden for the
// visibility timeout.
type Receiver struct {
	queue *queue
	cfg   ReceiverConfig
	kit   *receiverkit.Receiver
}

// NewReceiver returns a receiver that connects when it runs. An error wraps [evtoutbox.ErrSetup].
func NewReceiver(awsConfig aws.Config, inbox evtoutbox.Inbox, cfg ReceiverConfig) (*Receiver, error) {
	cfg.Concurrency, cfg.VisibilityTimeout = cmp.Or(cfg.Concurrency, defaultConcurrency), cmp.Or(cfg.VisibilityTimeout, defaultVisibility)
	switch {
	case cfg.Concurrency < 0:
		return nil, fmt.Errorf("sqs: %w", evtoutbox.BadSetting("Concurrency", "is negative; leave it zero for the default"))
	case cfg.VisibilityTimeout < time.Second || cfg.VisibilityTimeout > maxVisibility:
		return nil, fmt.Errorf("sqs: %w", evtoutbox.BadSetting("VisibilityTimeout", "is %s; keep it between a second and an hour", cfg.VisibilityTimeout))
	}
	cfg.VisibilityTimeout = cfg.VisibilityTimeout.Round(time.Second)
	q, err := newQueue(awsConfig, cfg.QueueURL)
	if err != nil {
		return nil, err
	}
	kit, err := receiverkit.New("sqs", inbox, receiverkit.Config{BatchSize: cfg.BatchSize, ShutdownTimeout: cfg.ShutdownTimeout, Logger: cfg.Logger})
	if err != nil {
		return nil, err
	}
	return &Receiver{queue: q, cfg: cfg, kit: kit}, nil
}

// Run receives until the context ends, and then returns nil. It retries through any outage
// of SQS or the database. It fails only with [evtoutbox.ErrSetup].
func (r *Receiver) Run(ctx context.Context) error {
	defer r.queue.link.CloseIdleConnections()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	errs := make([]error, r.cfg.Concurrency)
	var running sync.WaitGroup
	for i := range errs {
		running.Go(func() {
			defer stop()
			errs[i] = r.kit.Run(ctx, func(ctx context.Context, kit *receiverkit.Session) error {
				err := session{Receiver: r, kit: kit}.run(ctx)
				if !kit.Started() {
					err = awskit.AtStart(err)
				}
				return fmt.Errorf("queue %q: %w", r.queue.name, err)
			})
		})
	}
	running.Wait()
	return cmp.Or(errs...)
}
