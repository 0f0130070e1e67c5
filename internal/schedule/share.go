package schedule

// Load is an amount of messages in flight.
type Load struct{ Messages, Bytes int }

// leastShare keeps a route moving, past a few keys that hang too, whatever other relays hold.
var leastShare = load{messages: 16, bytes: 64 << 10}

// Holding returns what is in flight, and what the claims that are under way may bring.
func (s *Scheduler) Holding() Load {
	holding := s.awaited()
	for _, r := range s.routes {
		holding.Messages, holding.Bytes = holding.Messages+r.room.used.messages, holding.Bytes+r.room.used.bytes
	}
	return holding
}

func (s *Scheduler) awaited() (awaited Load) {
	for _, b := range s.batches {
		if !b.answered && b.Kind != Peek {
			awaited.Messages, awaited.Bytes = awaited.Messages+b.Limit, awaited.Bytes+b.MaxBytes
		}
	}
	return awaited
}

// Share shrinks each route's room in proportion, so that together they fit the share, or
// lets it grow back. No room shrinks under a claim, which would only be given back.
func (s *Scheduler) Share(share Load) {
	mayShrink := s.awaited() == Load{}
	for _, r := range s.routes {
		fitted := load{
			messages: fit(r.room.whole.messages, share.Messages, s.config.MaxInFlight, leastShare.messages),
			bytes:    fit(r.room.whole.bytes, share.Bytes, s.config.MaxInFlightBytes, leastShare.bytes),
		}
		if !mayShrink {
			fitted = load{max(fitted.messages, r.room.limit.messages), max(fitted.bytes, r.room.limit.bytes)}
		}
		r.room.limit = fitted
	}
}

func fit(whole, share, total, least int) int {
	if share >= total {
		return whole
	}
	return min(max(int(float64(whole)*float64(share)/float64(total)), least), whole)
}
