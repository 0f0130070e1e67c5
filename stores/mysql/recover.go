package mysql

import (
	"context"
	"strconv"
	"strings"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// RecoverStuck implements [evtoutbox.Store]. It also sets aside what claims have to read past.
func (t *table) RecoverStuck(ctx context.Context) (freed int, _ error) {
	if err := t.releaseUnconfirmed(ctx); err != nil {
		return 0, err
	}
	v, err := t.survey(ctx, "recover", surveyClaimable|surveyReady|surveyLeases)
	if err != nil || v.until(v.lease) > 0 && !v.parked.Valid && !v.ready.Valid && !v.floor.Valid {
		return 0, err
	}
	err = t.use(ctx, "recover", func(s *session) {
		for _, c := range collect(s, func(c *claim) []any { return []any{&c.slot, &c.token} }, "SELECT slot, token FROM "+s.claims+" WHERE lease_until <= "+nowSQL) {
			freed += t.free(s, &c)
		}
		if v.floor.Valid {
			t.loadFloor(s)
			t.auditFloor(s)
		}
		if v.parked.Valid {
			t.unparkStranded(s)
		}
		if v.ready.Valid {
			t.setAside(s, v)
		}
	})
	return freed, err
}

// free ends a claim whose lease has run out, and returns the number of its messages. If a producer
// has locked one of them, the claim's row stays, marked as freed, until a later call frees that message.
func (t *table) free(s *session, c *claim) int {
	var got, keys []string
	s.transact(func() {
		var seqs string
		where := c.whereSQL()
		if !s.scan("SELECT seqs FROM "+s.claims+" FORCE INDEX (PRIMARY)"+where+" AND lease_until <= "+nowSQL+" FOR UPDATE SKIP LOCKED", &seqs) {
			return
		}
		numbers := each(strings.Split(seqs, ","), func(text string) string {
			seq, _ := strconv.ParseInt(text, 10, 64)
			return strconv.FormatInt(seq, 10)
		})
		var ids, rest []string
		for _, v := range collect(s, (*version).fields, "SELECT "+versionColumns+" FROM "+s.by("seq")+" WHERE seq IN ("+strings.Join(numbers, ",")+") ORDER BY seq") {
			ids, keys = append(ids, v.id), append(keys, v.key)
		}
		got, rest = s.lockInOrder(ids, c.owns)
		if s.update(got, "claim = 0"); len(rest) == 0 {
			s.exec("DELETE FROM " + s.claims + where)
		} else {
			s.exec("UPDATE " + s.claims + " SET freed = 1" + where)
		}
	})
	if s.err != nil {
		return 0
	}
	t.unpark(s, keys) // An inbox's handlers may have finished some.
	return len(got)
}

// Purge implements [evtoutbox.Store].
func (t *table) Purge(ctx context.Context, limit int) (purged int, _ error) {
	v, err := t.survey(ctx, "purge", surveyPublished)
	if err != nil || limit <= 0 || v.until(v.published) > 0 {
		return 0, err
	}
	err = t.use(ctx, "purge", func(s *session) {
		for page := range s.pages(lanePublished, min(limit, evtoutbox.MaxPerRequest), overdue) {
			if purged += s.ifUnchanged(page[:min(len(page), limit-purged)], s.remove); purged == limit {
				break
			}
		}
	})
	return purged, err
}
