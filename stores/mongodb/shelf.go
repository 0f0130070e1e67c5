package mongodb

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// Claims take shelved messages straight from the shelf, so coming back costs no write.
// Its index is by topic, and no index can skip a pattern. So the store remembers which
// topics are there. It learns of another process's when RecoverStuck runs, if not before.

const (
	// maxMerged is how many topics one read merges by rank. Above 200, the server would
	// sort all their messages instead.
	maxMerged = 128
	// maxShelfTopics bounds the memory for topics.
	maxShelfTopics = 50_000
)

func sortedTopics(lists ...[]string) *[]string {
	all := slices.Compact(slices.Sorted(slices.Values(slices.Concat(lists...))))
	return new(all[:min(len(all), maxShelfTopics)])
}

// addToShelf does nothing if the list is unknown, since the first claim that needs it will read it.
func (s *table) addToShelf(topics []string) {
	for {
		if known := s.shelf.Load(); known == nil || s.shelf.CompareAndSwap(known, sortedTopics(*known, topics)) {
			return
		}
	}
}

// learnShelf reads which of some sorted topics are on the shelf, or with nil, all that are.
func (s *table) learnShelf(ctx context.Context, among []string) error {
	var (
		before = s.shelf.Load()
		asked  bson.D
		others []string
	)
	if among != nil && before != nil {
		asked, others = in("topic", among), slices.DeleteFunc(slices.Clone(*before), func(topic string) bool {
			_, found := slices.BinarySearch(among, topic)
			return found
		})
	}
	found, err := s.readShelfTopics(ctx, asked, nil)
	if err == nil && !s.shelf.CompareAndSwap(before, sortedTopics(others, found)) {
		s.addToShelf(found) // The read may have missed what was shelved meanwhile, so it removes nothing.
	}
	return err
}

// refreshShelf reads the list again. If that fails, the next claim reads it.
func (s *table) refreshShelf(ctx context.Context) (err error) {
	if s.shelf.Load() != nil {
		if err = s.learnShelf(ctx, nil); err != nil {
			s.shelf.Store(nil)
		}
	}
	return err
}

// readShelfTopics filters by before in the index, at one step for each topic, and then by after.
func (s *table) readShelfTopics(ctx context.Context, before, after bson.D) ([]string, error) {
	found, err := s.messages.find(ctx, shelvedIndex.Name,
		match(isShelved, before), sortBy(byShelf), group("$topic"), doc("$project", doc("topic", "$_id")), match(after), limit(maxShelfTopics))
	topics := column(found, func(each bson.Raw) string { return text(each.Lookup("topic")) })
	return slices.DeleteFunc(topics, func(topic string) bool { return topic == "" }), err
}

// shelves returns the parts of the shelf that the claim may take from.
func (q *search) shelves(ctx context.Context) (shelves []source, err error) {
	topics, err := q.allowedOnShelf(ctx)
	for some := range slices.Chunk(topics, maxMerged) {
		shelves = append(shelves, source{index: shelvedIndex.Name, topics: some, oneOfMany: len(topics) > maxMerged})
	}
	return shelves, err
}

func (q *search) allowedOnShelf(ctx context.Context) (allowed []string, err error) {
	if !q.found[shelvedIndex.Name] {
		return nil, nil
	}
	known := func() []string { return *cmp.Or(q.shelf.Load(), new([]string)) }
	topics := known()
	if only := q.req.Only; only != nil && !strings.Contains(only.Pattern, "*") {
		topics = []string{only.Pattern}
	} else if _, listed := slices.BinarySearch(topics, q.firstShelved); topics == nil || !listed && q.firstShelved != "" {
		if err := q.learnShelf(ctx, nil); err != nil {
			return nil, err
		}
		topics = known()
	}
	for _, topic := range topics {
		if q.topics.allows(topic) {
			allowed = append(allowed, topic)
		}
	}
	if len(allowed) == 0 && len(topics) == maxShelfTopics {
		return q.readShelfTopics(ctx, doc("topic", doc("$gt", topics[len(topics)-1])), q.topics.condition())
	}
	return allowed, nil
}

// readOldestShelved goes by age alone, for a shelf with too many topics to merge. It finds
// little if older messages are set aside too.
func (q *search) readOldestShelved(ctx context.Context) ([]candidate, error) {
	return q.readWindow(ctx, listedIndex.Name,
		match(isToBeSent, doc("deliver_after", nil)), sortBy(ascending("seq")), limit(2*q.size+len(q.held)),
		match(isShelved, q.topics.condition(), q.isFree()), limit(q.size))
}
