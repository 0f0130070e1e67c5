package postgres

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
)

// A claim can commit although its caller gets an error: its reply is lost or too slow,
// or no standby confirms it. If its lease then ran out, its messages would look as if
// they had killed a relay, and four such claims would make them poison. So the store
// remembers the claim until the database confirms that it has been given back.

// unheardClaims holds the tokens that this store's RecoverStuck must not free.
type unheardClaims struct {
	mu sync.Mutex
	// owed are to be given back. Those that are true hold up other claims until then.
	owed map[string]bool
	// shielded has a call under way, or else the time until which its lease may be renewed.
	shielded map[string]time.Time
}

func (u *unheardClaims) add(token string) { u.set(token, true) }

func (u *unheardClaims) set(token string, holdsUpClaims bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.owed == nil {
		u.owed = map[string]bool{}
	}
	u.owed[token] = holdsUpClaims
}

func (u *unheardClaims) remove(token string) {
	u.mu.Lock()
	defer u.mu.Unlock()
	delete(u.owed, token)
}

func (u *unheardClaims) list() map[string]bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	return maps.Clone(u.owed)
}

// shield spares a claim during a call, whose error the function takes. Waiting for a
// call that fails or is slow keeps the caller from renewing the lease, so it then gets
// the time of another lease to do that in.
func (u *unheardClaims) shield(b *batch) func(error) {
	began := time.Now()
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.shielded == nil {
		u.shielded = map[string]time.Time{}
	}
	u.shielded[b.token] = time.Time{}
	return func(err error) {
		u.mu.Lock()
		defer u.mu.Unlock()
		delete(u.shielded, b.token)
		if len(b.unsettled) > 0 && (err != nil || time.Since(began) > max(b.lease/3, time.Second)) {
			u.shielded[b.token] = time.Now().Add(b.lease)
		}
	}
}

// spared is never nil, which would be sent as NULL.
func (u *unheardClaims) spared() []string {
	u.mu.Lock()
	defer u.mu.Unlock()
	maps.DeleteFunc(u.shielded, func(_ string, until time.Time) bool { return !until.IsZero() && time.Now().After(until) })
	return slices.AppendSeq(slices.AppendSeq([]string{}, maps.Keys(u.owed)), maps.Keys(u.shielded))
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
	s.unheard.add(token)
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
	if absent, _ := askAll(ctx, s, standbyAbsentSQL, query{}, pgx.RowTo[bool]); slices.Contains(absent, true) {
		return fmt.Errorf("%w: %w", cause, errNoStandby)
	}
	return cause
}

func (s *table) giveBack(ctx context.Context, token string) error {
	err := s.transactLocally(ctx, func(batch *pgx.Batch) {
		batch.Queue(briefWaitSQL)
		batch.Queue(s.names.sql(reserveTokenSQL), token)
		batch.Queue(s.names.sql(closeSQL), token)
	})
	if err == nil {
		s.unheard.remove(token)
		s.backToTheFront()
	}
	return err
}

// giveBackUnheard fails unless every claim that holds up others has been given back.
// With all, it tries the rest too.
func (s *table) giveBackUnheard(ctx context.Context, all bool) error {
	for token, holdsUpClaims := range s.unheard.list() {
		if !holdsUpClaims && !all {
			continue
		}
		err := s.giveBack(ctx, token)
		if hasCode(err, "55P03") && !all { // lock_not_available
			// If others can commit, the claim is not waiting for a standby. Its COMMIT was lost
			// on the way, and the server may take hours to notice. Only its own rows need wait.
			if err = s.checkCommit(ctx); err == nil {
				s.unheard.set(token, false)
			}
		}
		if err != nil {
			return fmt.Errorf("give back a claim whose commit went unheard: %w", err)
		}
	}
	return nil
}
