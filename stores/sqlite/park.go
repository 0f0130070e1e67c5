package sqlite

import (
	"context"
	"slices"
)

// A claim walks the ready index, so messages that cannot go yet are kept out of
// that index:
//
//   - waiting, or new with a deliver_after: until their time comes;
//   - parked: until they are first on their key, or a claim that takes the
//     message before them follows on to them;
//   - shelved, since their topic was paused or skipped, and isolated, since they were
//     suspects: until a claim that allows them takes them from there.
//
// These states only affect how quickly a claim finds work. Order never depends on them. They also
// leave the index empty when nothing can go, which a relay can see without a lock.
//
// Reading past a message is far cheaper than rewriting it. So a claim bookmarks a
// backlog that it meets, and sweeps set it aside later.

const (
	// fewRows is a number of rows that is not worth a bookmark, and is quick to set aside.
	fewRows = 100

	// asideStep bounds the messages that one transaction sets aside, and sortStep those
	// that it passes over or makes ready. So they bound its hold on the write lock.
	asideStep = 500
	sortStep  = 1000

	// skimStep bounds what is read at one go without that lock.
	skimStep = 20_000
)

// moves returns the writes that would take what was passed over out of the view's way.
func (s *search) moves() []move {
	if !s.view.setsAside() {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(s.passed), func(m move) bool {
		// A shelved suspect would go back and forth. One that was cleared would be lost to
		// claims with a higher gap, since the isolated index has the whole gap.
		return s.took(m.seq) || m.to == m.state || m.to == "isolated" && (m.state == "shelved" || m.cleared > 0)
	})
}

// writeWithCache runs a write that also updates the search cache, and clears the search cache if the write
// fails.
func (s *table) writeWithCache(ctx context.Context, work func(*session)) error {
	began := false
	err := s.write(ctx, func(db *session) {
		began = true
		work(db)
	})
	if err != nil && began { // The views had counted on it.
		clear(s.searchCache.views)
		s.searchCache.shelves = nil
	}
	return err
}

const setStateSQL = "UPDATE {outbox} SET state = ?2 WHERE seq = ?1"

func (f *searchCache) setStates(db *session, moves []move) {
	var ready []int64
	for _, m := range moves {
		switch db.exec(setStateSQL, m.seq, m.to); m.to {
		case "shelved":
			shelf := f.addShelf(m.topic, m.rank)
			shelf.newest = max(shelf.newest, m.seq)
		case "ready":
			ready = append(ready, m.seq)
		}
	}
	f.report(freed{seqs: ready})
}

// unparkSQL makes the first message in line on the key ?1 ready, if it is parked.
const unparkSQL = `
UPDATE {outbox} SET state = 'ready'
WHERE state = 'parked' AND seq = (
    SELECT seq FROM {outbox} INDEXED BY {line index}
    WHERE {is in line} AND ordering_key = ?1
    ORDER BY seq LIMIT 1
)`
