package mongodb

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// MongoDB keeps deleted index entries for five minutes, and a read steps over every one between
// its starting point and the next live entry. A survey starts at the front of the ready index and
// of the claims, so under steady traffic it steps over five minutes of messages, twice.
//
// A store that is keeping up therefore makes a survey only once a second. In between, its claims
// read only the arrivals: the untried messages from just before the oldest that the survey saw.
// They do not read the claims collection either. The store remembers the tickets that it knows
// to be held, and the unique index refuses any others.
//
// This can delay a message that appears further back, as after a long transaction or a repair,
// by up to a second. It does not when the change stream reports that message. The order of a key
// never depends on it, since every claim still reads the key's line.

// surveyInterval is the longest that claims go without a survey.
const surveyInterval = time.Second

// arrivals is what the last survey lets the next claims assume.
type arrivals struct {
	mu sync.Mutex

	from    sequence // Where to start reading. Zero calls for a survey.
	expires time.Time
	held    heldTickets

	// These come from the last survey that found a message.
	oldest      sequence
	clockOffset time.Duration // The server's clock less this process's.
}

// include makes the next claim read from this seq at the latest, or with zero, make a survey.
func (a *arrivals) include(seq sequence) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.from = min(a.from, seq)
}

func (a *arrivals) forget() { a.include(0) }

// beginSurvey is called first, so that endSurvey keeps what is included in the meantime.
func (a *arrivals) beginSurvey() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.from, a.expires = lastSeq, time.Time{}
}

// endSurvey lets claims read only the arrivals, if those cover all that the search saw.
func (a *arrivals) endSurvey(q *search, found []candidate) {
	keepingUp := q.allReady != nil && len(found) < surveyLimit && !q.backlogged && !q.again
	if !keepingUp || q.rankedShort || len(q.dueTimers()) > 0 || q.found[shelvedIndex.Name] || slices.ContainsFunc(q.front, hasTimer) {
		return
	}
	seqs := column(q.front, seqIn)
	if q.found[shortIndex.Name] {
		seqs = append(seqs, q.firstShort)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(seqs) > 0 {
		a.oldest, a.clockOffset = slices.Min(seqs), time.Until(q.now)
	}
	const margin = sequence(commitMargin/time.Second) * second
	a.from, a.held, a.expires = min(a.from, max(a.oldest, margin)-margin), q.held, time.Now().Add(surveyInterval)
}

// hasTimer reports whether a message was scheduled or has failed.
func hasTimer(message bson.Raw) bool {
	return !isNull(message.Lookup("deliver_after")) || !isNull(message.Lookup("retry_at"))
}

// hold remembers the tickets of a new claim. Nothing needs to remove them when it ends, since
// that makes them obsolete.
func (a *arrivals) hold(msgs []evtoutbox.ClaimedMessage) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if now := time.Now(); now.Before(a.expires) {
		for _, msg := range msgs {
			a.held[ticketOf(msg)] = now.Add(a.clockOffset)
		}
	}
}

// filter matches the arrivals in the listed index, and scheduled messages that are nearly due.
// It is nil if the claim must make a survey.
func (a *arrivals) filter() (bson.D, heldTickets) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.from == 0 || !time.Now().Before(a.expires) {
		return nil, nil
	}
	// Equality with null would also seek to undefined, at the very front of the index.
	missing := doc("$exists", false)
	untried, recent := doc("outcome", missing), doc("seq", doc("$gte", a.from.timestamp()))
	return op("$or",
		join(untried, doc("deliver_after", missing), recent),
		join(untried, doc("deliver_after", doc("$type", "null")), recent),
		join(untried, doc("deliver_after", doc("$lte", a.expires.Add(a.clockOffset+surveyInterval)))),
	), maps.Clone(a.held)
}

// findArrivals returns the arrivals that can go. If enough is false, the claim must make a survey.
func (s *table) findArrivals(ctx context.Context, req evtoutbox.ClaimRequest) (found []candidate, enough bool, err error) {
	filter, held := s.arrivals.filter()
	if filter == nil {
		return nil, false, nil
	}
	assumed := s.assumedPaused()
	q := &search{table: s, req: req, topics: newTopicFilter(req, assumed)}
	paused, err := q.readSurvey(ctx, listedIndex.Name, match(filter), limit(minWindow), signal(readyIndex.Name, candidateFields))
	if err != nil || len(q.front) == minWindow || len(q.dueTimers()) > 0 || q.found[shelvedIndex.Name] || !slices.Equal(paused, assumed) {
		return nil, false, err
	}
	var window []candidate
	besideFreshClaim := false
	for _, message := range q.front {
		c := decodeCandidate(message)
		switch claimedAt, owned := held[c.ticket]; {
		case owned:
			besideFreshClaim = besideFreshClaim || q.now.Sub(claimedAt) < stalledAfter
		case !slices.Contains([]string{"", statePending, stateReady}, text(message.Lookup("status"))):
		case c.scheduled && c.deliverAfter.After(q.now):
		case hasTimer(message) || !message.Lookup("interrupted").IsZero():
			return nil, false, nil
		default:
			window = append(window, c)
		}
	}
	q.held = held
	seen, err := q.classify(ctx, window)
	if err != nil || q.again || len(seen.skipped)+len(seen.stalled) >= minBacklog {
		return nil, false, err
	}
	// Only beside a fresh claim does the contract allow an empty answer while a message may be ready.
	return seen.unblocked, len(seen.unblocked) > 0 || besideFreshClaim, nil
}
