package storekit

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// Claim implements [evtoutbox.Store]. It honours every hint but Newest.
func (p *plain[Tx]) Claim(ctx context.Context, req evtoutbox.ClaimRequest) (evtoutbox.Batch, error) {
	req = req.WithDefaults()
	req.Limit = min(req.Limit, evtoutbox.MaxPerRequest)
	claim := &plainClaim[Tx]{store: p, token: uuid.NewString(), lease: req.Lease}
	var batch evtoutbox.Batch
	err := p.change(ctx, func(s *session[Tx]) {
		ids := s.choose(req)
		if len(ids) == 0 || req.Suspect && req.Peek {
			batch = Unowned(ids...)
			return
		}
		rows := s.all(ByID, ids...)
		found, msgs := byID(rows), make([]evtoutbox.ClaimedMessage, 0, len(ids))
		for _, id := range ids {
			if row := found[id]; row != nil {
				msgs = append(msgs, row.Take(claim.token, s.clock().Add(req.Lease)))
				msgs[len(msgs)-1].Handle = claim
			}
		}
		s.write(p.db.Update, rows)
		batch = NewBatch(claim, msgs, MessageID)
	})
	if err != nil {
		return nil, wrapUnlessLost("claim", err)
	}
	return batch, nil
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
	note := func(r *Row) bool {
		if canGo(r) && r.Ordered() {
			keys = append(keys, r.Key)
		} else if canGo(r) {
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
	rows = append(rows, s.fronts(keys, 2*req.Limit)...)

	candidates := make([]Candidate, len(rows))
	for i, r := range rows {
		candidates[i] = Candidate{Seq: r.Seq, Priority: r.Priority, Size: r.Size() + max(0, r.PayloadSize-len(r.Payload)), Blocked: !canGo(&r)}
		if r.Ordered() {
			candidates[i].Line = r.Key
		}
	}
	for _, i := range Choose(req, candidates) {
		ids = append(ids, rows[i].ID)
	}
	return ids
}

// fronts reads the front of each key's line. Each comes from one statement, so a late
// commit cannot leave a gap in it. A long line may fill a page, and the others are asked again.
func (s *session[Tx]) fronts(keys []string, limit int) (rows []Row) {
	for keys = storableSet(keys); len(keys) > 0 && s.err == nil; {
		asked := keys[:min(len(keys), evtoutbox.MaxPerRequest)]
		page := s.query(Query{Kind: Lines, Values: asked, Limit: limit})
		if rows = append(rows, page...); len(page) < limit {
			keys = keys[len(asked):]
			continue
		}
		read := map[string]bool{}
		for _, row := range page {
			read[row.Key] = true
		}
		keys = slices.DeleteFunc(keys, func(key string) bool { return read[key] })
	}
	return rows
}

// plainClaim is the rows that carry its token. It is also their Handle.
type plainClaim[Tx any] struct {
	store *plain[Tx]
	token string
	lease time.Duration
}

// changeOwned gives work the rows that the claim owns, if there are any.
func (c *plainClaim[Tx]) changeOwned(ctx context.Context, work func(*session[Tx], []Row)) error {
	return c.store.change(ctx, func(s *session[Tx]) {
		if owned := s.all(ByOwner, c.token); len(owned) > 0 {
			work(s, owned)
		} else if s.err == nil {
			s.err = evtoutbox.ErrClaimLost
		}
	})
}

func (c *plainClaim[Tx]) Settle(ctx context.Context, settlement Settlement) error {
	return c.changeOwned(ctx, func(s *session[Tx], rows []Row) {
		var kept, deleted []Row
		owned := byID(rows)
		for i, msg := range settlement.Messages {
			row := owned[msg.ID]
			if row == nil {
				continue
			}
			if row.Settle(settlement, i, s.clock(), c.store.retention); settlement.Outcome == Published && c.store.retention == 0 {
				deleted = append(deleted, *row)
			} else {
				kept = append(kept, *row)
			}
		}
		s.write(s.db.Update, kept)
		s.write(s.db.Delete, deleted)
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
func (p *plain[Tx]) RecoverStuck(ctx context.Context) (freed int, err error) {
	err = p.change(ctx, func(s *session[Tx]) {
		rows := s.query(Query{Kind: LeaseOver, Limit: math.MaxInt32})
		for i := range rows {
			if rows[i].Owner, rows[i].LeaseUntil = "", (time.Time{}); rows[i].PublishedAt.IsZero() {
				freed++
			}
		}
		s.write(p.db.Update, rows)
	})
	if err != nil {
		return 0, wrapUnlessLost("recover", err)
	}
	return freed, nil
}
