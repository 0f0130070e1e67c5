package mongodb

import (
	"context"
	"maps"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// A key's line is its ordered messages that are neither published nor abandoned with frees_key.
// A message that precedes a candidate was committed before the candidate was written, and stays
// in the line index until it leaves the line. So a read of that index cannot miss it, provided
// that the read starts after the candidates were read.

// run is one key's candidates, oldest first, and how they compare with its line.
type run struct {
	candidates []candidate

	// clear counts the candidates that are known to be the front of the line.
	clear int

	// blocker is the message that stands before the rest, if one was seen.
	blocker sequence
}

// meet compares the next message in line with the next candidate.
func (r *run) meet(seq sequence) {
	switch {
	case r.decided():
	case seq == r.candidates[r.clear].seq:
		r.clear++
	case seq < r.candidates[r.clear].seq:
		r.blocker = seq
	default:
		r.candidates = r.candidates[:r.clear] // That one has left since the window was read.
	}
}

func (r *run) decided() bool { return r.blocker != 0 || r.clear == len(r.candidates) }

// lineUp sorts candidates into runs by key. It returns those that have nothing
// before them except each other, and the runs that are blocked.
func (s *table) lineUp(ctx context.Context, candidates []candidate) (unblocked []candidate, blocked map[string]*run, err error) {
	slices.SortStableFunc(candidates, bySeq)
	runs := make(map[string]*run, len(candidates))
	unblocked = make([]candidate, 0, len(candidates))
	for _, c := range candidates {
		switch r := runs[c.key]; {
		case c.key == "" || c.seq == 0:
			unblocked = append(unblocked, c)
		case r == nil:
			runs[c.key] = &run{candidates: []candidate{c}}
		default:
			r.candidates = append(r.candidates, c)
		}
	}
	if err := s.compareLines(ctx, runs, 2*len(candidates)+minWindow); err != nil {
		return nil, nil, err
	}
	for key, r := range runs {
		unblocked = append(unblocked, r.candidates[:r.clear]...)
		if r.blocker == 0 {
			delete(runs, key)
		}
	}
	return unblocked, runs, nil
}

// compareLines reads all the lines in one scan of at most budget entries. If a long line uses
// those up, it reads just the first message of each remaining key, and then scans the keys
// that are not blocked a few more times.
func (s *table) compareLines(ctx context.Context, runs map[string]*run, budget int) error {
	const fewKeys, maxScans = 8, 4
	keys := slices.Sorted(maps.Keys(runs))
	if len(keys) > 0 && len(keys) <= fewKeys {
		return s.compareFronts(ctx, runs, keys)
	}
	for scan := 0; len(keys) > 0 && scan < maxScans; scan++ {
		var err error
		if keys, err = s.scanLines(ctx, runs, keys, budget); err != nil {
			return err
		}
		if scan > 0 || len(keys) == 0 {
			continue
		}
		heads, err := s.progress.heads(ctx, lineIndex, in("ordering_key", keys), len(keys))
		if err != nil {
			return err
		}
		keys = slices.DeleteFunc(keys, func(key string) bool {
			head, found := heads[key]
			if found {
				runs[key].meet(head)
			}
			return !found || runs[key].decided()
		})
	}
	return nil
}

// compareFronts reads as many messages of each line as it has candidates. Unlike a scan, it stops
// there, and does not step over the deleted entries between one key and the next.
func (s *table) compareFronts(ctx context.Context, runs map[string]*run, keys []string) error {
	front := func(key string) []bson.D {
		return []bson.D{match(op("$and", isInLine, doc("ordering_key", key))), sortBy(byLine), limit(len(runs[key].candidates)), project("ordering_key", "seq")}
	}
	pipeline := front(keys[0])
	for _, key := range keys[1:] {
		pipeline = append(pipeline, unionWith(s.progress, front(key)...))
	}
	entries, err := s.progress.find(ctx, lineIndex.Name, pipeline...)
	for _, entry := range entries {
		if r := runs[text(entry.Lookup("ordering_key"))]; r != nil {
			r.meet(seqIn(entry))
		}
	}
	return err
}

// scanLines returns those of the sorted keys that it did not reach.
func (s *table) scanLines(ctx context.Context, runs map[string]*run, keys []string, budget int) (unreached []string, err error) {
	var newest sequence
	for _, key := range keys {
		candidates := runs[key].candidates
		newest = max(newest, candidates[len(candidates)-1].seq)
	}
	entries, err := s.progress.find(ctx, lineIndex.Name,
		match(op("$and", isInLine, in("ordering_key", keys)), doc("seq", doc("$lte", newest.timestamp()))),
		sortBy(byLine), limit(budget), project("ordering_key", "seq"))
	var lastKey string
	for _, entry := range entries {
		key := text(entry.Lookup("ordering_key"))
		if r := runs[key]; r != nil {
			if key != lastKey {
				lastKey, r.clear = key, 0
			}
			r.meet(seqIn(entry))
		}
	}
	if err != nil || len(entries) < budget {
		return nil, err
	}
	return keysAfter(keys, lastKey), nil
}

func keysAfter(sorted []string, key string) []string {
	place, found := slices.BinarySearch(sorted, key)
	if found {
		place++
	}
	return sorted[place:]
}

// heads returns the first entry of each key in the line or parked index, for at
// most that many keys. The server skips from one key to the next.
func (c collection) heads(ctx context.Context, of index, keys bson.D, most int) (map[string]sequence, error) {
	found, err := c.find(ctx, of.Name, match(op("$and", of.Filter, keys)), sortBy(byLine), group("$ordering_key", doc("seq", doc("$first", "$seq"))), limit(most))
	heads := make(map[string]sequence, len(found))
	for _, head := range found {
		heads[text(head.Lookup("_id"))] = seqIn(head)
	}
	return heads, err
}
