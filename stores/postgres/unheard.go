package postgres

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
)

// A claim can commit although its caller gets an error: its reply is lost or too slow,
// or no standby confirms it. If its lease then ran out, its messages would look as if
// they had killed a relay, and four such claims would make them poison. So the store
// remembers the claim until the database confirms that it has been given back.

// unheardClaims holds the tokens that this store's RecoverStuck must not free.
type unheardClaims struct {
	// owed are to be given back. Each has whether it holds up other claims until then.
	owed sync.Map
	// shielded have the time until which the lease may be renewed, which is zero during a call.
	shielded sync.Map
}

const holdsUpClaims = true

// shield spares the claim during a call, whose error the function takes. Waiting for a
// call that fails or is slow keeps the caller from renewing the lease, so it then gets
// the time of another lease to do that in.
func (c *claim) shield() func(error) {
	began := time.Now()
	c.unheard.shielded.Store(c.token, time.Time{})
	return func(err error) {
		if c.found() && (err != nil || time.Since(began) > max(c.req.Lease/3, time.Second)) {
			c.unheard.shielded.Store(c.token, time.Now().Add(c.req.Lease))
		} else {
			c.unheard.shielded.Delete(c.token)
		}
	}
}

// spared is never nil, which would be sent as NULL. A claim becomes owed before it loses
// its shield, so reading in this order misses none.
func (u *unheardClaims) spared() []string {
	tokens := []string{}
	for token, value := range u.shielded.Range {
		if until, _ := value.(time.Time); until.IsZero() || time.Now().Before(until) {
			tokens = append(tokens, fmt.Sprint(token))
		} else {
			u.shielded.CompareAndDelete(token, value)
		}
	}
	for token := range u.owed.Range {
		tokens = append(tokens, fmt.Sprint(token))
	}
	return tokens
}

const (
	// Finding no claim proves nothing while it may still commit. This insert waits for one
	// that is committing, and makes one that is still on its way fail.
	reserveTokenSQL = `
INSERT INTO {claims} (token, lease_until, ids, addresses) VALUES ($1::uuid, now() + interval '1 minute', '{}', '{}')
ON CONFLICT DO NOTHING`

	// A backend goes on waiting after its client has left.
	briefWaitSQL = "SET LOCAL lock_timeout = '500ms'"

	standbyAbsentSQL = "SELECT " + wantsStandbySQL + " AND NOT EXISTS (SELECT FROM pg_stat_replication)"
)

// abandonClaim gives back a claim that failed for the cause, and returns the error to report.
func (s *table) abandonClaim(ctx context.Context, token string, cause error) error {
	s.unheard.owed.Store(token, holdsUpClaims)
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
		s.unheard.owed.Delete(token)
		s.backToTheFront()
	}
	return err
}

// giveBackUnheard fails unless every claim that holds up others has been given back.
// With all, it tries the rest too.
func (s *table) giveBackUnheard(ctx context.Context, all bool) error {
	for token, holds := range s.unheard.owed.Range {
		if holds != holdsUpClaims && !all {
			continue
		}
		err := s.giveBack(ctx, fmt.Sprint(token))
		if sqlState(err) == "55P03" && !all { // lock_not_available
			// If others can commit, the claim is not waiting for a standby. Its COMMIT was lost
			// on the way, and the server may take hours to notice. Only its own rows need wait.
			if err = s.checkCommit(ctx); err == nil {
				s.unheard.owed.Store(token, !holdsUpClaims)
			}
		}
		if err != nil {
			return fmt.Errorf("give back a claim whose commit went unheard: %w", err)
		}
	}
	return nil
}
