package sqlite

// A claim walks the ready index, so messages that cannot go yet are kept out of
// that index:
//
//   - waiting, or new with a deliver_after: until their time comes;
//   - parked: until they are first on their key, or a claim that takes the
//     message before them follows on to them;
//   - shelved: while their topic is paused, or claims skip it;
//   - isolated: while claims count them as suspects.
//
// This only steers what a claim finds. Order never depends on it. It also leaves
// the index empty when nothing can go, which a relay can see without a lock.

// sortStep bounds the messages that one transaction sets aside or restores, and
// so the time for which it holds the write lock.
const sortStep = 1000

// These take a claim's arguments.
const (
	dueSQL = `
SELECT seq FROM {outbox} INDEXED BY {timed index}
WHERE {is timed} AND coalesce(retry_at, deliver_after) <= {now}
ORDER BY coalesce(retry_at, deliver_after)`

	clearedSQL = `
SELECT seq FROM {outbox} INDEXED BY {isolated index}
WHERE state = 'isolated' AND started - finished < ?3`

	// Each shelved topic costs one step down the index.
	wantedTopicsSQL = `
WITH RECURSIVE evtoutbox_shelf (name) AS (
    SELECT (SELECT topic FROM {outbox} INDEXED BY {shelved index} WHERE state = 'shelved' ORDER BY topic LIMIT 1)
    UNION ALL
    SELECT (SELECT topic FROM {outbox} INDEXED BY {shelved index} WHERE state = 'shelved' AND topic > name ORDER BY topic LIMIT 1)
    FROM evtoutbox_shelf WHERE name IS NOT NULL
)
SELECT name FROM evtoutbox_shelf WHERE name IS NOT NULL AND name NOT IN (` + skippedTopicsSQL + `)`

	restorableSQL = "SELECT 1 FROM (" + dueSQL + ") UNION ALL " + clearedSQL + " UNION ALL SELECT 1 FROM (" + wantedTopicsSQL + ")"
)

const (
	shelfFrontSQL = `
SELECT seq FROM {outbox} INDEXED BY {shelved index}
WHERE state = 'shelved' AND topic = ?1
ORDER BY priority DESC, seq`

	setStateSQL = "UPDATE {outbox} SET state = ?2 WHERE seq = ?1"
)

// restore makes ready what has come due, what is no longer a suspect, and the
// front of each shelved topic that the claim allows. It returns their number.
func restore(db *session, claimArgs []any, claimLimit int) (int, error) {
	states := map[int64]string{}
	collect := func(template string, args []any, limit int) error {
		var seq int64
		return db.query(template, args, []any{&seq}, func() error {
			states[seq] = "ready"
			if limit--; limit == 0 {
				return errEnough
			}
			return nil
		})
	}
	for _, template := range []string{dueSQL, clearedSQL} {
		if err := collect(template, claimArgs, sortStep); err != nil {
			return 0, err
		}
	}
	topics, err := values[any](db, wantedTopicsSQL, claimArgs...)
	if err != nil {
		return 0, err
	}
	topics = topics[:min(len(topics), sortStep)]
	for _, topic := range topics {
		// Even a small claim restores a good few, as they may turn out blocked.
		if err := collect(shelfFrontSQL, []any{topic}, min(max(claimLimit, 64), sortStep/len(topics))); err != nil {
			return 0, err
		}
	}
	return len(states), setStates(db, states)
}

func setStates(db *session, states map[int64]string) error {
	for seq, state := range states {
		if _, err := db.exec(setStateSQL, seq, state); err != nil {
			return err
		}
	}
	return nil
}

// unparkSQL makes the first message in line on the key ?1 ready, if it is parked.
const unparkSQL = `
UPDATE {outbox} SET state = 'ready'
WHERE state = 'parked' AND seq = (
    SELECT seq FROM {outbox} INDEXED BY {line index}
    WHERE {is in line} AND ordering_key = ?1
    ORDER BY seq LIMIT 1
)`

func unpark(db *session, keys []string) error {
	for _, key := range keys {
		if _, err := db.exec(unparkSQL, key); err != nil {
			return err
		}
	}
	return nil
}

// sweepSQL lists the keys after ?1 that have parked messages, and says of each
// whether its first in line is one of them.
const sweepSQL = `
WITH RECURSIVE evtoutbox_parked (name) AS (
    SELECT ?1
    UNION ALL
    SELECT (SELECT ordering_key FROM {outbox} INDEXED BY {parked index}
            WHERE state = 'parked' AND ordering_key > name ORDER BY ordering_key LIMIT 1)
    FROM evtoutbox_parked WHERE name IS NOT NULL
)
SELECT name, 'parked' IS (
    SELECT state FROM {outbox} INDEXED BY {line index}
    WHERE {is in line} AND ordering_key = name
    ORDER BY seq LIMIT 1
)
FROM evtoutbox_parked WHERE name > ?1`

// strandedKeys finds the keys that no settle will unpark, as when a head was
// deleted by hand. Each call looks at a bounded number, going on from the last.
func (s *table) strandedKeys(db *session) (stranded []string, err error) {
	var (
		key, resume string
		isStranded  bool
		seen        int
	)
	err = db.query(sweepSQL, []any{*s.sweptKey.Load()}, []any{&key, &isStranded}, func() error {
		if isStranded {
			stranded = append(stranded, key)
		}
		if seen++; seen == sortStep {
			resume = key
			return errEnough
		}
		return nil
	})
	s.sweptKey.Store(&resume)
	return stranded, err
}
