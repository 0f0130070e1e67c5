package sqs

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/receiverkit"
	"github.com/evtoutbox/outbox/transports/awskit"
)

const (
	maxBatchCount = 10
	longestPoll   = 20 * time.Second

	// callTimeout ends a call while the endpoint answers nothing, so that it is logged.
	callTimeout = 2 * time.Minute

	// A failed delete holds up its groups until their messages are visible again.
	deleteAttempts, deletePause = 3, 200 * time.Millisecond
)

// A session fetches and stores one batch at a time.
//
// A FIFO queue hands out a group from its oldest message, and none of it while any is hidden.
// A session stores a batch in that order, and deletes none until all are committed. So
// whoever gets the group next, even while this session is still at work, can only repeat
// messages, and never skip one.
type session struct {
	*Receiver
	kit *receiverkit.Session
}

func (s session) run(ctx context.Context) error {
	// Each receive counts towards a dead-letter queue's limit, so receive nothing while the
	// inbox is down.
	if err := s.kit.CheckInbox(ctx); err != nil {
		return err
	}
	// The first poll is short, to learn soon that the set-up is sound.
	for wait := time.Second; ctx.Err() == nil; wait = longestPoll {
		batch, err := s.fetch(ctx, wait)
		if err != nil {
			return err
		}
		s.kit.MarkStarted()
		if len(batch) > 0 {
			if err := s.store(ctx, batch); err != nil {
				return err
			}
		}
	}
	return ctx.Err()
}

func (s session) fetch(ctx context.Context, wait time.Duration) ([]types.Message, error) {
	ctx, cancel := context.WithTimeout(awskit.LongPoll(ctx, wait), callTimeout)
	defer cancel()
	reply, err := s.queue.client.ReceiveMessage(ctx, &awssqs.ReceiveMessageInput{
		QueueUrl:                    &s.queue.url,
		MaxNumberOfMessages:         int32(min(s.kit.BatchSize(), maxBatchCount)),
		WaitTimeSeconds:             int32(wait.Seconds()),
		VisibilityTimeout:           int32(s.cfg.VisibilityTimeout.Seconds()),
		MessageAttributeNames:       []string{"All"},
		MessageSystemAttributeNames: []types.MessageSystemAttributeName{types.MessageSystemAttributeNameMessageGroupId},
	})
	if err != nil {
		return nil, s.queue.link.Explain(err)
	}
	return reply.Messages, nil
}

func (s session) store(ctx context.Context, batch []types.Message) error {
	msgs := make([]evtoutbox.Message, len(batch))
	for i, received := range batch {
		msgs[i] = s.message(ctx, received)
	}
	stopHiding, committed := s.keepHidden(batch), false
	err := s.kit.Store(ctx, msgs, func(ctx context.Context) error {
		stopHiding()
		committed = true
		err := s.delete(ctx, batch)
		for attempt := 1; err != nil && attempt < deleteAttempts && receiverkit.Sleep(ctx, deletePause); attempt++ {
			err = s.delete(ctx, batch)
		}
		if err != nil {
			return fmt.Errorf("cannot delete stored messages, so they will come again: %w", err)
		}
		return nil
	})
	if !committed {
		stopHiding()
		_ = s.hide(s.kit.FinishContext(), batch, 0) // If this fails, the messages return after the timeout.
	}
	return err
}

// keepHidden extends the batch's visibility timeout until stop is called.
func (s session) keepHidden(batch []types.Message) (stop func()) {
	ctx, cancel := context.WithCancel(s.kit.FinishContext())
	var running sync.WaitGroup
	running.Go(func() {
		for receiverkit.Sleep(ctx, s.cfg.VisibilityTimeout/3) {
			if err := s.hide(ctx, batch, s.cfg.VisibilityTimeout); err != nil && ctx.Err() == nil {
				s.kit.Logger().WarnContext(ctx, "cannot keep messages hidden, so they may come again", "queue", s.queue.name, "error", err)
			}
		}
	})
	return func() {
		cancel()
		running.Wait()
	}
}

func (s session) hide(ctx context.Context, batch []types.Message, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	input := &awssqs.ChangeMessageVisibilityBatchInput{QueueUrl: &s.queue.url}
	for i, received := range batch {
		input.Entries = append(input.Entries, types.ChangeMessageVisibilityBatchRequestEntry{
			Id: new(strconv.Itoa(i)), ReceiptHandle: received.ReceiptHandle, VisibilityTimeout: int32(timeout.Seconds()),
		})
	}
	reply, err := s.queue.client.ChangeMessageVisibilityBatch(ctx, input)
	if err != nil {
		return s.queue.link.Explain(err)
	}
	return firstFailure(reply.Failed)
}

func (s session) delete(ctx context.Context, batch []types.Message) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	input := &awssqs.DeleteMessageBatchInput{QueueUrl: &s.queue.url}
	for i, received := range batch {
		input.Entries = append(input.Entries, types.DeleteMessageBatchRequestEntry{Id: new(strconv.Itoa(i)), ReceiptHandle: received.ReceiptHandle})
	}
	reply, err := s.queue.client.DeleteMessageBatch(ctx, input)
	if err != nil {
		return s.queue.link.Explain(err)
	}
	return firstFailure(reply.Failed)
}

func firstFailure(failed []types.BatchResultErrorEntry) error {
	if len(failed) == 0 {
		return nil
	}
	return fmt.Errorf("%d failed, the first with %s: %s", len(failed), aws.ToString(failed[0].Code), aws.ToString(failed[0].Message))
}
