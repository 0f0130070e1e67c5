package mysql

import (
	"crypto/rand"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// commitDurably writes a row and deletes it, after a duplicate. A restarted primary shows commits that
// its replica lacks, and a transaction that wrote nothing would not wait for the replica. If the
// user may not delete, the row has expired and is purged.
func (s *session) commitDurably() {
	id := "outbox.sync-" + rand.Text()
	s.exec("INSERT INTO "+s.rows+" (id, topic, payload, published_at, expires_at) VALUES ("+encoded+", '"+evtoutbox.SeenTopic+"', x'', "+nowSQL+", "+nowSQL+")", encode(id))
	if s.err == nil {
		s.removeBound([]string{id})
		s.ignoreError(errTableDenied)
	}
}
