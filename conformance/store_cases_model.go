package conformance

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// Rapid draws the sequences, and this file runs and shrinks them. rapid.Check
// takes its seed and its budget only from process-wide flags, and writes fail
// files into the caller's tree. Nor does it know that each try costs a database.
const (
	modelRuns  = 3
	modelSteps = 80
	modelIDs   = 40
	shrinkTime = 30 * time.Second
)

func modelCases() []storeCase {
	return []storeCase{
		{name: "model/without_retention", direct: checkAgainstModel},
		{name: "model/with_retention", direct: checkAgainstModel, options: keepPublished},
		{name: "model/with_purges", direct: checkAgainstModel, options: StoreOptions{Retention: moment}},
	}
}

// modelStep makes sense in any state, so any part of a sequence can be cut out.
type modelStep func(*model)

func checkAgainstModel(tb testing.TB, harness StoreHarness, options StoreOptions) verdict {
	run := func(steps []modelStep) verdict {
		scope := newScope(tb)
		defer scope.end()
		return play(scope, harness, options, func(s *scenario) { runSteps(&model{scenario: s, options: options}, steps) })
	}
	sequences := rapid.SliceOfN(rapid.Custom(drawStep), modelSteps, modelSteps)
	for i := range modelRuns {
		// The retention is mixed in so that each case has sequences of its own.
		steps := sequences.Example(harness.Seed*modelRuns + i + int(options.Retention.Milliseconds())<<8)
		if result := run(steps); result.violation != nil {
			result = shrink(steps, result, run)
			result.violation.stepLog = slices.Insert(result.violation.stepLog, 0, fmt.Sprintf("(shrunk from random sequence %d of Seed %d)", i+1, harness.Seed))
			return result
		}
	}
	return verdict{}
}

// shrink cuts out ever smaller parts of a sequence for as long as it still fails.
func shrink(steps []modelStep, result verdict, run func([]modelStep) verdict) verdict {
	deadline := time.Now().Add(shrinkTime)
	for size := len(steps) / 2; size > 0; {
		before := len(steps)
		for end := len(steps); end > 0 && time.Now().Before(deadline); end -= size {
			shorter := slices.Concat(steps[:max(0, end-size)], steps[end:])
			if again := run(shorter); again.violation != nil {
				steps, result = shorter, again
			}
		}
		if size > 1 || len(steps) == before {
			size /= 2
		}
	}
	return result
}

func runSteps(m *model, steps []modelStep) {
	ids := make([]string, modelIDs)
	for i := range ids {
		ids[i] = modelID(i)
	}
	for _, step := range steps {
		step(m)
		m.compare(ids)
	}
	// Whatever happened, all that is not blocked for good can still be delivered.
	for _, b := range m.batches {
		if len(m.owned(b)) > 0 {
			m.close(b)
		}
	}
	for b := m.take(claimRequest{Limit: ampleLimit, SuspectGap: 1000}); b != nil; b = m.take(claimRequest{Limit: ampleLimit, SuspectGap: 1000}) {
		m.ack(b, b.ids)
	}
	m.compare(ids)
}

func modelID(n int) string { return fmt.Sprint("m", n%modelIDs) }

// evenly draws a number below n. Rapid's own ranges favour small values, which
// would leave the later choices of a list nearly unused.
func evenly(t *rapid.T, n int) int {
	value := 0
	for range 12 {
		if value *= 2; rapid.Bool().Draw(t, "bit") {
			value++
		}
	}
	return value % n
}

func oneOf[T any](t *rapid.T, choices ...T) T {
	return choices[evenly(t, len(choices))]
}

func drawStep(t *rapid.T) modelStep {
	switch n := evenly(t, 20); {
	case n < 4:
		drafts, rollBack := rapid.SliceOfN(rapid.Custom(drawDraft), 1, 4).Draw(t, "messages"), evenly(t, 8) == 0
		keepsPlace := evenly(t, 4) > 0
		return func(m *model) {
			drafts := slices.Clone(drafts)
			for i, d := range drafts {
				// Left to chance, nearly every repeated ID would be a conflict.
				if stored := m.row(d.ID); stored != nil && keepsPlace {
					drafts[i] = d.key(stored.Key).topic(stored.Topic)
				}
			}
			m.enqueue(drafts, rollBack)
		}
	case n < 10:
		req := drawRequest(t)
		return func(m *model) { m.take(req) }
	case n < 12:
		return (*model).recoverExpired
	case n < 13:
		return (*model).purgeAll
	default:
		return drawBatchStep(t)
	}
}

func drawDraft(t *rapid.T) draft {
	return note(modelID(evenly(t, modelIDs))).
		key(oneOf(t, "", "a", "a", "b", "b", "c")).
		topic(oneOf(t, usualTopic, usualTopic, otherTopic)).
		priority(oneOf(t, 0, 0, 0, -1, 1)).
		bytes(oneOf(t, 0, 10, 500)).
		after(oneOf(t, append(make([]time.Time, 10), longAgo, farAhead)...))
}

func drawRequest(t *rapid.T) claimRequest {
	req := claimRequest{
		Limit:      oneOf(t, 1, 2, 3, ampleLimit),
		MaxBytes:   oneOf(t, 0, 0, 0, 0, 1, 600),
		Lease:      oneOf(t, forever, moment, moment),
		SkipTopics: oneOf(t, nil, nil, nil, nil, []string{otherTopic}, []string{usualTopic}),
		Suspect:    evenly(t, 6) == 0,
		SuspectGap: oneOf(t, 0, 0, 0, 1),
	}
	route := oneOf(t, pattern{Pattern: "m*"}, pattern{Pattern: "*", Except: []string{"m*"}})
	switch evenly(t, 8) {
	case 0:
		req.SkipPatterns = []pattern{route}
	case 1:
		req.Only = &route
	case 2:
		req.Only, req.Newest, req.Limit = &route, true, 1
	}
	req.Peek = req.Suspect && evenly(t, 2) == 0
	if evenly(t, 6) == 0 {
		for range modelIDs / 2 {
			req.IDs = append(req.IDs, modelID(evenly(t, modelIDs)))
		}
	}
	return req
}

// drawBatchStep acts through one of the latest batches, live or not: on all that
// it still owns, or on any one message that it claimed.
func drawBatchStep(t *rapid.T) modelStep {
	age, position, whole := oneOf(t, 0, 0, 0, 1, 1, 2), evenly(t, 12), evenly(t, 3) == 0
	failure := oneOf(t, retryNow, reportBack, reportBack, evtoutbox.Failure{Error: "down"}, retryLater, holdKey, freeKey, freeKey)
	action := oneOf(t, "ack", "ack", "ack", "fail", "fail", "fail", "release", "release", "extend", "close", "close")
	return func(m *model) {
		if len(m.batches) == 0 {
			return
		}
		b := m.batches[max(0, len(m.batches)-1-age)]
		ids := m.owned(b)
		if !whole || len(ids) == 0 {
			ids = []string{b.ids[position%len(b.ids)]}
		}
		switch action {
		case "ack":
			m.ack(b, ids)
		case "fail":
			m.fail(b, ids, failure)
		case "release":
			m.release(b, ids)
		case "extend":
			m.extend(b)
		default:
			m.close(b)
		}
	}
}

// scope is a testing.TB whose clean-ups run early, so that a case that makes
// many stores holds the connections of only one at a time.
type scope struct {
	testing.TB

	ctx    context.Context
	cancel context.CancelFunc

	mu       sync.Mutex
	cleanups []func()
}

func newScope(tb testing.TB) *scope {
	ctx, cancel := context.WithCancel(tb.Context())
	return &scope{TB: tb, ctx: ctx, cancel: cancel}
}

func (s *scope) Context() context.Context { return s.ctx }

func (s *scope) Cleanup(cleanup func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cleanups = append(s.cleanups, cleanup)
}

func (s *scope) end() {
	s.cancel()
	for _, cleanup := range slices.Backward(s.cleanups) {
		cleanup()
	}
}
