package mongodb

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/readconcern"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

const (
	labelTransient     = "TransientTransactionError"
	labelUnknownCommit = "UnknownTransactionCommitResult"

	codeNoSuchTransaction = 251

	// maxAborts is how often a handler may report success in a transaction that is
	// over. Once can be a failover; every time, it is an error that it ignores.
	maxAborts = 3
	// retryWithoutDeadline is the same as the driver's.
	retryWithoutDeadline = 2 * time.Minute
	// afterDeadline is the time for a call that follows the end of the context.
	afterDeadline = 2 * time.Second
)

// Handler makes a transport of a handler, for a relay on this inbox. The handler
// runs in a transaction on the inbox's client, which reads a snapshot and commits
// with a majority. Only what it does with the context that it is given is in that
// transaction.
//
// After a transient error, such as a write conflict, it is run again until the
// context ends. So it should return the driver's errors, wrapped with %w if at all.
func (ib *Inbox) Handler(handler evtoutbox.Handler[*mongo.Session]) evtoutbox.Transport {
	return evtoutbox.TransportFunc(func(ctx context.Context, msg evtoutbox.ClaimedMessage) (err error) {
		h, ok := msg.Handle.(handle)
		if !ok || h.from.kind != ib.kind || h.from.database != ib.database || h.from.collection != ib.collection {
			return storekit.ForeignMessage(ib.qualified())
		}
		session, err := ib.db.Client().StartSession()
		if err != nil {
			return storekit.HandlerNotBegun(err)
		}
		defer session.EndSession(ctx)
		ctx, done := ib.watchdog.watch(mongo.NewSessionContext(ctx, session))
		defer done(&err)

		aborts := 0
		err = retry(ctx, labelTransient, func() error {
			if err := session.StartTransaction(ownTransaction(readconcern.Snapshot())); err != nil {
				return err
			}
			defer rollBack(ctx, session)
			if err := handler(ctx, session, msg); !session.TransactionRunning() {
				return errors.Join(storekit.HandlerEndedTransaction(), err)
			} else if err != nil {
				return err
			}
			err := ib.markDone(ctx, h.ticket)
			if hasCode(err, codeNoSuchTransaction) {
				if aborts++; aborts == maxAborts {
					return errors.New("the server had aborted the handler's transaction; the handler must return every error that the driver gives it, a duplicate key too")
				}
			}
			if err != nil {
				return err
			}
			if err := retry(ctx, labelUnknownCommit, func() error { return session.CommitTransaction(ctx) }); err != nil {
				return fmt.Errorf("commit the handler's work: %w", err)
			}
			return nil
		})
		// A transaction has no step of its own to begin it, so only asking can tell a
		// slow handler from a silent database.
		if mongo.IsTimeout(err) && !ib.isReachable(ctx) {
			return evtoutbox.Unavailable(err)
		}
		return err
	})
}

func (ib *Inbox) isReachable(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(withoutSession(context.WithoutCancel(ctx)), afterDeadline)
	defer cancel()
	return ib.db.Client().Ping(ctx, readpref.Primary()) == nil
}

// markDone comes last, so a handler that hangs has no lock on its message, which
// can be recovered as usual. The mark then conflicts, or finds its ticket obsolete.
func (ib *Inbox) markDone(ctx context.Context, t ticket) error {
	switch marked, err := ib.messages.update(ctx, areCurrent(t), ib.markPublished()); {
	case err != nil:
		return fmt.Errorf("mark the message as done: %w", err)
	case marked == 0:
		return fmt.Errorf("%w: the handler's work was rolled back", evtoutbox.ErrClaimLost)
	}
	return nil
}

// rollBack outlives the context, or the server would keep the locks for a minute.
func rollBack(ctx context.Context, session *mongo.Session) {
	if session.TransactionRunning() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), afterDeadline)
		defer cancel()
		_ = session.AbortTransaction(ctx)
	}
}

// retry repeats an attempt while its error has the label. Unlike the driver's
// WithTransaction, it keeps a commit to the deadline too, and marks an outage.
func retry(ctx context.Context, label string, attempt func() error) error {
	_, limited := ctx.Deadline()
	var last error
	for began, pause := time.Now(), 2*time.Millisecond; ; pause = min(2*pause, 500*time.Millisecond) {
		err := attempt()
		switch {
		case err == nil:
			return nil
		case isUnreachable(err):
			err = evtoutbox.Unavailable(err)
		case last != nil && mongo.IsTimeout(err):
			return fmt.Errorf("%w; before that: %w", err, last)
		}
		if !hasLabel(err, label) || errors.Is(err, evtoutbox.ErrPermanent) || !limited && time.Since(began) > retryWithoutDeadline {
			return err
		}
		if last = err; !sleepUpTo(ctx, pause) {
			return err
		}
	}
}

func hasLabel(err error, label string) bool {
	if labeled, ok := errors.AsType[mongo.LabeledError](err); ok {
		return labeled.HasErrorLabel(label)
	}
	// A handler may have kept only the text of the driver's error.
	return label == labelTransient && strings.Contains(err.Error(), "WriteConflict")
}

// isUnreachable spares a message's retry budget when the primary went away.
func isUnreachable(err error) bool {
	// ShutdownInProgress, PrimarySteppedDown, NotWritablePrimary and two kinds of Interrupted.
	noPrimary := []int{91, 189, 10107, 11600, 11602}
	return errors.Is(err, mongo.ErrClientDisconnected) ||
		mongo.IsNetworkError(err) && !mongo.IsTimeout(err) && !errors.Is(err, context.Canceled) ||
		slices.ContainsFunc(noPrimary, func(code int) bool { return hasCode(err, code) })
}
