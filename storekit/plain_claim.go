package storekit

import (
	"context"
	"crypto/rand"
	"math"
	"slices"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// Claim implements [evtoutbox.Store]. It honours every hint but Newest.
func (p *plain[Tx]) Claim(ctx context.Context, req evtoutbox.ClaimRequest) (evtoutbox.Batch, error) {
	req = req.WithDefaults()
	req.Limit = min(req.Limit, evtoutbox.MaxPerRequest)
	return change(ctx, p, "claim", func(s *session[Tx]) evtoutbox.Batch {
		ids := s.choose(req)
		if req.Suspect && req.Peek {
			return Unowned(ids...)
		}
		claim, rows := &plainClaim[Tx]{store: p, token: rand.Text(), lease: req.Lease}, s.all(ByID, ids...)
		found, msgs := byID(rows), make([]evtoutbox.ClaimedMessage, 0, len(ids))
		for _, id := range ids {
			if row := found[id]; row != nil {
				msgs = append(msgs, row.Take(claim.token, s.clock().Add(req.Lease)))
				msgs[len(msgs)-1].Handle = claim
			}
		}
		s.write(s.db.Update, rows)
		return NewBatch(claim, msgs, MessageID)
	})
}

// choose returns the IDs for a batch, in its order.
func (s *session[Tx]) choose(req evtoutbox.ClaimRequest) (ids []string) {
	if req.Limit <= 0 {
		return nil
	}
	allowed := Allowed(req, s.pausedTopics())
	canGo := func(r *Row) bool { return r.Due(s.clock()) && allowed(r.ID, r.Topic, r.Attempts.Gap()-r.Cleared) }

	var rows []Row
	var keys []string
	note := func(r *Row) (wantsMore bool) {
		if canGo(r) && r.Ordered() {
			keys = append(keys, r.Key)
		} else if canGo(r) && s.lockAgainstCancel(r) {
			rows = append(rows, *r)
		}
		return len(keys)+len(rows) < req.Limit
	}
	if len(req.IDs) == 0 {
		s.pages(Query{Kind: Heads, Limit: req.Limit, Claim: req})(note)
	}
	for _, row := range s.all(ByID, req.IDs...) {
		note(&row)
	}
	rows = append(rows, s.fronts(distinct(keys), 2*req.Limit, canGo)...)

	candidates := make([]Candidate, len(rows))
	for i, r := range rows {
		candidates[i] = Candidate{Seq: r.Seq, Priority: r.Priority, Size: r.Size() + max(0, r.PayloadSize-len(r.Payload))}
		if r.Ordered() {
			candidates[i].Line = r.Key
		}
	}
	for _, i := range Choose(req, candidates) {
		ids = append(ids, rows[i].ID)
	}
	return ids
}

// fronts reads each key's rows up to the first that cannot be claimed. A key's rows come from one
// statement, so a late commit cannot leave a gap among them. If one key fills the page, the other
// keys are queried again.
func (s *session[Tx]) fronts(keys []string, limit int, canGo func(*Row) bool) (rows []Row) {
	seen, blocked := map[string]bool{}, map[string]bool{}
	for more := len(keys) > 0; more; {
		page := s.query(Query{Kind: Lines, Values: keys, Limit: limit})
		for _, row := range page {
			seen[row.Key] = true
			if blocked[row.Key] = blocked[row.Key] || !canGo(&row); !blocked[row.Key] {
				rows = append(rows, row)
			}
		}
		keys = slices.DeleteFunc(keys, func(key string) bool { return seen[key] })
		more = len(keys) > 0 && len(page) >= limit
	}
	return rows
}

// plainClaim is the rows that carry its token. It is also their Handle.
type plainClaim[Tx any] struct {
	store *plain[Tx]
	token string
	lease time.Duration
}

// changeOwned gives work the rows that the claim owns, under the table's lock.
func (c *plainClaim[Tx]) changeOwned(ctx context.Context, work func(*session[Tx], []Row)) error {
	return c.store.transact(ctx, func(s *session[Tx]) {
		s.do(s.db.Lock)
		owned := s.all(ByOwner, c.token)
		if len(owned) == 0 {
			s.fail(evtoutbox.ErrClaimLost)
		}
		work(s, owned)
	})
}

func (c *plainClaim[Tx]) Settle(ctx context.Context, settlement Settlement) error {
	return c.changeOwned(ctx, func(s *session[Tx], rows []Row) {
		var settled []Row
		owned := byID(rows)
		for i, msg := range settlement.Messages {
			if row := owned[msg.ID]; row != nil {
				row.Settle(settlement, i, s.clock(), c.store.retention)
				settled = append(settled, *row)
			}
		}
		if settlement.Outcome == Published && c.store.retention == 0 {
			s.write(s.db.Delete, settled)
		} else {
			s.write(s.db.Update, settled)
		}
	})
}

func (c *plainClaim[Tx]) Extend(ctx context.Context) error {
	return c.changeOwned(ctx, func(s *session[Tx], rows []Row) {
		for i := range rows {
			rows[i].LeaseUntil = s.clock().Add(c.lease)
		}
		s.write(s.db.Update, rows)
	})
}

// RecoverStuck implements [evtoutbox.Store].
func (p *plain[Tx]) RecoverStuck(ctx context.Context) (int, error) {
	return change(ctx, p, "recover", func(s *session[Tx]) (freed int) {
		rows := s.query(Query{Kind: LeaseOver, Limit: math.MaxInt32})
		for i := range rows {
			if rows[i].Owner, rows[i].LeaseUntil = "", (time.Time{}); rows[i].PublishedAt.IsZero() {
				freed++
			}
		}
		s.write(s.db.Update, rows)
		return freed
	})
}
