package postgres

import (
	"context"
	"strconv"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

var _ evtoutbox.Idler = (*table)(nil)

// idleSQL returns microseconds. It reads the open claims, and the first entry of five indexes.
// The bounds keep an infinite time out of the subtraction.
const idleSQL = beginSQL + ";" + relayPinsSQL + `;
SELECT (extract(epoch FROM greatest(next, clock_timestamp()) - clock_timestamp()) * 1000000)::bigint
FROM least(
    (SELECT now() FROM {outbox} WHERE {is ready} ORDER BY priority DESC, seq LIMIT 1),
    (SELECT now() FROM {outbox} WHERE state = 'parked' ORDER BY ordering_key LIMIT 1),
    (SELECT now() FROM {outbox} WHERE state = 'shelved' ORDER BY topic LIMIT 1),
    (SELECT coalesce(retry_at, deliver_after) FROM {outbox} WHERE {is timed} ORDER BY 1 LIMIT 1),
    (SELECT expires_at FROM {outbox} WHERE state = 'published' ORDER BY 1 LIMIT 1),
    (SELECT min(lease_until) FROM {claims}),
    now() + interval '100 years'
) AS next;
COMMIT`

// IdleFor implements [evtoutbox.Idler]. It prepares no statement, so that hundreds of idle
// outboxes take no memory on the server, nor the places of the busy ones' statements.
func (s *table) IdleFor(ctx context.Context, limit time.Duration) (time.Duration, error) {
	var microseconds int64
	err := s.use(ctx, func(conn connection) error {
		results, err := conn.Conn.Conn().PgConn().Exec(ctx, s.names.sql(idleSQL)).ReadAll()
		if err == nil {
			microseconds, err = strconv.ParseInt(string(results[len(results)-2].Rows[0][0]), 10, 64)
		}
		return err
	})
	for range s.unconfirmed.toRelease.Range {
		microseconds = 0 // RecoverStuck has a claim to give back.
	}
	s.foundIdle.Store(err == nil && microseconds >= pollHorizon.Microseconds())
	return outcomeOf("look for work", max(min(time.Duration(microseconds)*time.Microsecond, limit), 0), err)
}
