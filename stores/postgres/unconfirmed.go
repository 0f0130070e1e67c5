package postgres

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
)

// A claim can commit although its caller gets an error: its reply is lost or too slow, or no standby
// confirms it. If its lease then expired, its messages would look as if they had crashed a relay, and
// four such claims would make them poison. So the store remembers the claim until the database
// confirms that it has been released.

// unconfirmedClaims holds the tokens that this store's RecoverStuck must not free.
type unconfirmedClaims struct {
	// toRelease has the tokens of claims to release. The value says whether new claims must wait for that.
	toRelease sync.Map
	// protected maps a token to the time until which recovery skips it. The time is zero during a call.
	protected sync.Map
}

const blocksClaims = true

// protect exempts the claim from recovery during a call. Pass the call's error to the function that it
// returns. The caller cannot renew the lease during a call, so after a slow or failed call the
// exemption lasts for one more lease.
func (c *claim) protect() func(error) {
	began := time.Now()
	c.unconfirmed.protected.Store(c.token, time.Time{})
	return func(err error) {
		if c.found() && (err != nil || time.Since(began) > max(c.req.Lease/3, time.Second)) {
			c.unconfirmed.protected.Store(c.token, time.Now().Add(c.req.Lease))
		} else {
			c.unconfirmed.protected.Delete(c.token)
		}
	}
}

// exemptTokens returns the tokens that recovery must skip, and never nil, which would be sent as NULL. A
// token enters toRelease before it leaves protected, so reading in this order misses none.
func (u *unconfirmedClaims) exemptTokens() []string {
	tokens := []string{}
	for token, value := range u.protected.Range {
		if until, _ := value.(time.Time); until.IsZero() || time.Now().Before(until) {
			tokens = append(tokens, fmt.Sprint(token))
		} else {
			u.protected.CompareAndDelete(token, value)
		}
	}
	for token := range u.toRelease.Range {
		tokens = append(tokens, fmt.Sprint(token))
	}
	return tokens
}

const (
	// A claim that is not found may still commit. This insert waits for a claim that is committing,
	// and makes a claim that has not yet arrived fail.
	reserveTokenSQL = `
INSERT INTO {claims} (token, lease_until, ids, addresses) VALUES ($1::uuid, now() + interval '1 minute', '{}', '{}')
ON CONFLICT DO NOTHING`

	// A backend goes on waiting after its client has left.
	briefWaitSQL = "SET LOCAL lock_timeout = '500ms'"

	standbyAbsentSQL = "SELECT " + wantsStandbySQL + " AND NOT EXISTS (SELECT FROM pg_stat_replication)"
)

// abandonClaim releases a claim that failed with the cause, and returns the error to report.
func (s *table) abandonClaim(ctx context.Context, token string, cause error) error {
	s.unconfirmed.toRelease.Store(token, blocksClaims)
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	if s.giveBack(ctx, token) != nil {
		return cause
	}
	return s.explainTimeout(ctx, cause)
}

// explainTimeout says so if a commit timed out because no standby is connected.
func (s *table) explainTimeout(ctx context.Context, cause error) error {
	if !errors.Is(cause, context.DeadlineExceeded) {
		return cause
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), pingTimeout)
	defer cancel()
	var absent bool
	if err := s.ask(ctx, into(&absent), standbyAbsentSQL); err == nil && absent {
		return fmt.Errorf("%w: %w", cause, errNoStandby)
	}
	return cause
}

func (s *table) giveBack(ctx context.Context, token string) error {
	err := s.transact(ctx, func(t *trip) {
		t.skipStandby()
		t.Queue(briefWaitSQL)
		t.queue(reserveTokenSQL, token)
		t.queue(closeSQL, token)
	})
	if err == nil {
		s.unconfirmed.toRelease.Delete(token)
		s.dropBookmark()
	}
	return err
}

// giveBackUnconfirmed releases the unconfirmed claims that new claims must wait for, and fails if it
// cannot. With all, it also tries the other unconfirmed claims.
func (s *table) giveBackUnconfirmed(ctx context.Context, all bool) error {
	for token, holds := range s.unconfirmed.toRelease.Range {
		if holds != blocksClaims && !all {
			continue
		}
		err := s.giveBack(ctx, fmt.Sprint(token))
		if sqlState(err) == "55P03" && !all { // lock_not_available
			// If others can commit, the claim is not waiting for a standby. Its COMMIT was lost
			// on the way, and the server may take hours to notice. Only its own rows need wait.
			if err = s.checkCommit(ctx); err == nil {
				s.unconfirmed.toRelease.Store(token, !blocksClaims)
			}
		}
		if err != nil {
			return fmt.Errorf("give back a claim whose commit went unheard: %w", err)
		}
	}
	return nil
}
