package mongodb

import (
	"context"
	"slices"
	"strings"
	"sync"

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

// shelfTopics is a sorted list that is replaced and never changed.
type shelfTopics struct {
	mu     sync.Mutex
	known  bool
	topics []string
	// additions counts the calls of add, so that a read which began before one removes nothing.
	additions int
}

func (t *shelfTopics) get() (topics []string, known bool, additions int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.topics, t.known, t.additions
}

func (t *shelfTopics) doubt() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.known = false
}

func (t *shelfTopics) add(topics []string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.additions++
	t.include(topics)
}

func (t *shelfTopics) include(topics []string) {
	all := slices.Concat(t.topics, topics)
	slices.Sort(all)
	all = slices.Compact(all)
	t.topics = all[:min(len(all), maxShelfTopics)]
}

// replace stores what a read found of the topics that it asked about, or of all if nil.
func (t *shelfTopics) replace(asked, found []string, additionsBefore int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.additions == additionsBefore {
		t.topics = slices.DeleteFunc(slices.Clone(t.topics), func(topic string) bool {
			_, wasAsked := slices.BinarySearch(asked, topic)
			return wasAsked || asked == nil
		})
	}
	t.known = t.known || asked == nil
	t.include(found)
}

// readShelfTopics costs the server one step for each topic that matches before.
func (s *table) readShelfTopics(ctx context.Context, before, after bson.D) (topics []string, err error) {
	err = s.messages.each(ctx, shelvedIndex.name, []bson.D{
		match(isShelved, before), sortBy(byShelf), group("$topic"),
		doc("$project", doc("topic", "$_id")), match(after), limit(maxShelfTopics),
	}, func(found bson.Raw) {
		if topic := text(found.Lookup("topic")); topic != "" {
			topics = append(topics, topic)
		}
	})
	return topics, err
}

func (s *table) learnShelfTopics(ctx context.Context) error {
	_, _, additions := s.shelf.get()
	topics, err := s.readShelfTopics(ctx, nil, nil)
	if err == nil {
		s.shelf.replace(nil, topics, additions)
	}
	return err
}

// refreshShelfTopics leaves the reading to the next claim if it fails.
func (s *table) refreshShelfTopics(ctx context.Context) error {
	if _, known, _ := s.shelf.get(); !known {
		return nil
	}
	err := s.learnShelfTopics(ctx)
	if err != nil {
		s.shelf.doubt()
	}
	return err
}

func (s *table) forgetEmptyTopics(ctx context.Context, among []string) error {
	_, _, additions := s.shelf.get()
	topics, err := s.readShelfTopics(ctx, in("topic", among), nil)
	if err == nil && len(topics) < len(among) {
		s.shelf.replace(among, topics, additions)
	}
	return err
}

// shelves returns the parts of the shelf that the claim may take from.
func (q *search) shelves(ctx context.Context) (shelves []source, err error) {
	topics, err := q.allowedOnShelf(ctx)
	for some := range slices.Chunk(topics, maxMerged) {
		shelves = append(shelves, source{index: shelvedIndex.name, topics: some, oneOfMany: len(topics) > maxMerged})
	}
	return shelves, err
}

func (q *search) allowedOnShelf(ctx context.Context) (allowed []string, err error) {
	if !q.found[shelvedIndex.name] {
		return nil, nil
	}
	topics, known, _ := q.shelf.get()
	if only := q.req.Only; only != nil && !strings.Contains(only.Pattern, "*") {
		topics = []string{only.Pattern}
	} else if _, listed := slices.BinarySearch(topics, q.firstShelved); !known || !listed && q.firstShelved != "" {
		if err := q.learnShelfTopics(ctx); err != nil {
			return nil, err
		}
		topics, _, _ = q.shelf.get()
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
	return q.readWindow(ctx, listedIndex.name,
		match(isToBeSent, doc("deliver_after", nil)), sortBy(ascending("seq")), limit(2*q.size+len(q.held)),
		match(isShelved, q.topics.condition(), q.isFree()), limit(q.size))
}
