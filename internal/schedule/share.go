package schedule

// Load is an amount of messages in flight.
type Load struct{ Messages, Bytes int }

// minShare is the smallest budget of a route, whatever other relays hold. It is enough to get past a
// few keys that hang.
var minShare = load{messages: 16, bytes: 64 << 10}

// Holding returns what is in flight, and what the claims that are under way may bring.
func (s *Scheduler) Holding() Load {
	holding := s.requested()
	for _, r := range s.routes {
		holding.Messages, holding.Bytes = holding.Messages+r.budget.used.messages, holding.Bytes+r.budget.used.bytes
	}
	return holding
}

func (s *Scheduler) requested() (requested Load) {
	for _, b := range s.batches {
		if !b.answered && b.Kind != Peek {
			requested.Messages, requested.Bytes = requested.Messages+b.Limit, requested.Bytes+b.MaxBytes
		}
	}
	return requested
}

// Share scales the routes' budgets so that together they fit the share, up to their configured sizes.
// No budget shrinks while a claim is in progress, since its messages would have to be released.
func (s *Scheduler) Share(share Load) {
	mayShrink := s.requested() == Load{}
	for _, r := range s.routes {
		fitted := load{
			messages: fit(r.budget.whole.messages, share.Messages, s.config.MaxInFlight, minShare.messages),
			bytes:    fit(r.budget.whole.bytes, share.Bytes, s.config.MaxInFlightBytes, minShare.bytes),
		}
		if !mayShrink {
			fitted = load{max(fitted.messages, r.budget.limit.messages), max(fitted.bytes, r.budget.limit.bytes)}
		}
		r.budget.limit = fitted
	}
}

func fit(whole, share, total, least int) int {
	if share >= total {
		return whole
	}
	return min(max(int(float64(whole)*float64(share)/float64(total)), least), whole)
}
