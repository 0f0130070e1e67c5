package sqlite

import (
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// view is what claims of one kind have learnt about the table: a relay's ordinary claims,
// say, or the probes of one route. It only saves reading. A claim reads again, under the
// write lock, whatever it takes.
type view struct {
	rules
	bookmark

	asked   evtoutbox.ClaimRequest // The last request, as it came.
	shelves []*shelf               // Those that the rules allow.

	dueWasCutShort bool // Too many that have come due cannot go.
	foundWork      bool // The last claim took something.
	idleSweeps     int  // How often recovery has run since the last claim.
}

// bookmark lets claims jump over messages that cannot go, and are in the ready index
// all the same. Since seq is commit order, no new message lands behind it. An old one may
// become ready there: this store then adds it to the exceptions, a repair from anywhere drops the
// bookmark, and a sweep finds what else another process did.
type bookmark struct {
	marks      map[int64]int64 // For each priority, the seq up to which all has been read.
	exceptions []rank          // Messages behind a mark that can go, best first.
	swept      rank            // Where the sweep goes on from.

	// It holds only while these topics, and any suspects that it hides, are ruled out.
	topics      map[string]bool
	hasSuspects bool
}

func newBookmark() bookmark {
	return bookmark{marks: map[int64]int64{}, topics: map[string]bool{}, swept: topRank}
}

// viewName leaves out the topics that are skipped, which change more often. Probes with
// and without them take turns, so those have a view each.
func viewName(req evtoutbox.ClaimRequest) string {
	if req.Only == nil {
		return fmt.Sprintf("%d %q", req.SuspectGap, req.SkipPatterns)
	}
	return fmt.Sprintf("%d %q %q %t", req.SuspectGap, req.SkipPatterns, *req.Only, len(req.SkipTopics) > 0)
}

// setsAside reports whether these claims set aside what they cannot take. What a claim for one
// route passes over may be another's to take.
func (v *view) setsAside() bool { return v.req.Only == nil }

// canUse reports whether the other view's bookmark hides nothing that this one may take.
func (v *view) canUse(other *view) bool {
	if len(other.marks) == 0 || other.hasSuspects && other.req.SuspectGap < v.req.SuspectGap {
		return false
	}
	for topic := range other.topics {
		if v.allows(topic) {
			return false
		}
	}
	return true
}

func (b *bookmark) clone() bookmark {
	return bookmark{marks: maps.Clone(b.marks), exceptions: slices.Clone(b.exceptions), swept: b.swept, topics: maps.Clone(b.topics), hasSuspects: b.hasSuspects}
}

func (b *bookmark) horizon() int64 {
	highest := int64(math.MinInt64)
	for _, seq := range b.marks {
		highest = max(highest, seq)
	}
	return highest
}

func (b *bookmark) hides(r rank) bool {
	mark, marked := b.marks[r.priority]
	return marked && r.seq <= mark
}

func (b *bookmark) notePassed(m move) {
	if !m.isInReadyIndex() || !b.hides(m.rank) {
		return
	}
	if m.to == "shelved" {
		b.topics[m.topic] = true
	}
	b.hasSuspects = b.hasSuspects || m.to == "isolated"
}

// maxExceptions bounds the memory of a view whose claims are rare.
const maxExceptions = 20_000

func (b *bookmark) addExceptions(ranks []rank) {
	if len(ranks) == 0 {
		return
	}
	b.exceptions = append(b.exceptions, ranks...)
	slices.SortFunc(b.exceptions, rank.compare)
	if b.exceptions = slices.Compact(b.exceptions); len(b.exceptions) > maxExceptions {
		*b = newBookmark()
	}
}

func cloneRequest(req evtoutbox.ClaimRequest) evtoutbox.ClaimRequest {
	req.SkipTopics, req.SkipPatterns = slices.Clone(req.SkipTopics), slices.Clone(req.SkipPatterns)
	for i, p := range req.SkipPatterns {
		req.SkipPatterns[i].Except = slices.Clone(p.Except)
	}
	if req.Only != nil {
		req.Only = &evtoutbox.TopicPattern{Pattern: req.Only.Pattern, Except: slices.Clone(req.Only.Except)}
	}
	return req
}
