package schedule

import (
	"errors"
	"slices"
	"time"
)

var (
	errStoreDown = errors.New("the store is down")
	errRefused   = errors.New("refused")
)

// simRelay is one process: a scheduler, and a shell whose I/O is simulated.
type simRelay struct {
	*world

	scheduler *Scheduler
	dead      bool
	timerAt   time.Time

	running  map[*Message]bool
	inFlight []int         // By route.
	begun    [][]time.Time // By route, within the last second.
	reported map[Outage]bool
}

// simBatch is the shell's side of a batch.
type simBatch struct {
	lease            *lease
	settling, closed bool
}

func (w *world) startRelay(slot int) {
	cfg := w.config
	cfg.Routes = append([]RouteConfig(nil), cfg.Routes...)
	if w.poolSize > 0 {
		pool := &Pool{Size: w.poolSize, Routes: len(cfg.Routes)}
		for i := range cfg.Routes {
			cfg.Routes[i].Pools = []*Pool{pool}
		}
	}
	r := &simRelay{
		world: w, scheduler: New(cfg), running: map[*Message]bool{}, reported: map[Outage]bool{},
		inFlight: make([]int, len(cfg.Routes)), begun: make([][]time.Time, len(cfg.Routes)),
	}
	w.relays[slot] = r
	r.later(0, func() { r.scheduler.Start(r.now) })
	r.keepRecovering()
}

// later gives the scheduler an event, unless the process has died by then.
func (r *simRelay) later(d time.Duration, event func()) {
	r.after(d, func() {
		if !r.dead {
			event()
		}
		if !r.dead {
			r.step()
		}
	})
}

func (r *simRelay) step() {
	commands := r.scheduler.Step(r.now)
	for _, b := range commands.Claim {
		r.claim(b)
	}
	for _, m := range commands.Publish {
		r.publish(m)
	}
	for _, b := range commands.Settle {
		r.settleSoon(b)
	}
	for _, outage := range commands.Outages {
		r.checkOutage(outage)
	}
	if at := commands.WakeAt; !at.IsZero() && (!r.timerAt.After(r.now) || at.Before(r.timerAt)) {
		r.require(at.After(r.now), "liveness: the scheduler spins")
		r.timerAt = at
		r.later(at.Sub(r.now), func() {})
	}
}

func (r *simRelay) keepRecovering() {
	r.later(4*time.Second, func() {
		if !r.storeDown() && r.scheduler.MayRecover(r.now) && r.store.recoverStuck(r.now) > 0 {
			r.scheduler.Recovered(r.now)
		}
		r.keepRecovering()
	})
}

func (r *simRelay) claim(b *Batch) {
	shell := &simBatch{}
	b.Ref = shell
	r.later(r.storeDelay(), func() {
		if r.storeDown() {
			r.scheduler.ClaimFailed(b, errStoreDown, r.now)
			return
		}
		shell.lease = r.store.claim(b, r.now.Add(r.config.Lease), r.now)
		msgs, bytes := make([]*Message, len(shell.lease.rows)), 0
		for i, row := range shell.lease.rows {
			msgs[i] = &Message{
				Ref: row, ID: row.id, Topic: row.topic, Key: row.line.key, Route: row.route, Priority: row.priority, Size: row.size,
				Finished: row.finished, Failed: row.failed, Crashes: row.crashes() - 1, Refused: row.crashes()-1 >= r.config.PoisonGap,
			}
			bytes += row.size
		}
		took := r.storeDelay() + time.Duration(bytes)*time.Second/time.Duration(r.linkSpeed)
		if took > StoreTimeout || r.replyLost() {
			r.later(min(took, StoreTimeout), func() {
				r.store.free(shell.lease, true) // A store gives back a claim that went unheard.
				r.scheduler.ClaimFailed(b, errStoreDown, r.now)
			})
			return
		}
		r.later(took, func() {
			r.scheduler.Claimed(b, msgs, r.now)
			r.checkMemory()
			r.keepRenewing(b, shell)
			r.settleSoon(b)
		})
	})
}

func (r *simRelay) keepRenewing(b *Batch, shell *simBatch) {
	if b.Ended() {
		return
	}
	r.later(r.config.Lease/6, func() {
		switch {
		case r.storeDown() || shell.closed:
		case !slices.Contains(r.store.leases, shell.lease):
			r.scheduler.Halt(b)
		default:
			shell.lease.until = r.now.Add(r.config.Lease)
			b.Renewed(r.now)
		}
		r.keepRenewing(b, shell)
	})
}

func (r *simRelay) publish(m *Message) {
	row := rowOf(m)
	r.running[m] = true
	r.inFlight[row.route]++
	r.checkAttempt(m)
	if row.line.trait == poison {
		r.later(time.Millisecond, func() {
			row.kills++
			r.require(row.kills <= r.config.PoisonGap, "poison: %s has killed %d relays", row.id, row.kills)
			r.kill()
		})
		return
	}
	result, took := r.answer(row)
	if result.Class == Published {
		r.arrive(row)
	}
	r.later(took, func() {
		delete(r.running, m)
		r.inFlight[row.route]--
		r.scheduler.Finished(m, result, r.now)
	})
}

func (r *simRelay) settleSoon(b *Batch) {
	shell, _ := b.Ref.(*simBatch)
	if shell.settling || shell.closed {
		return
	}
	shell.settling = true
	linger := 10 * time.Millisecond
	if b.Ended() {
		linger = 0
	}
	r.later(linger, func() { r.settle(b, shell, b.TakeOutcomes()) })
}

func (r *simRelay) settle(b *Batch, shell *simBatch, outcomes []*Message) {
	if len(shell.lease.rows) == 0 {
		shell.closed = true
		r.scheduler.Closed(b, r.now)
		return
	}
	r.later(r.storeDelay(), func() {
		for _, m := range outcomes {
			if m.Result.Class == Failed {
				m.Delay = Doubled(time.Second, 16*time.Second, m.Failed)
			}
			if !r.storeDown() {
				r.checkOutcome(m)
				r.store.settle(shell.lease, m, r.now)
			}
		}
		if r.storeDown() || r.replyLost() {
			b.SettleFailed(errStoreDown, r.now)
			r.later(RetryPause(1), func() { r.settle(b, shell, outcomes) })
			return
		}
		if len(outcomes) > 0 {
			r.scheduler.Settled(b, outcomes, r.now)
		}
		if shell.settling = false; len(b.outcomes) > 0 {
			r.settleSoon(b)
		} else if b.Ended() {
			shell.closed = true
			r.store.free(shell.lease, true)
			r.scheduler.Closed(b, r.now)
		}
	})
}

// kill ends the process, and starts another in its place.
func (r *simRelay) kill() {
	r.dead = true
	for _, b := range r.scheduler.batches {
		if shell, _ := b.Ref.(*simBatch); shell != nil && shell.lease != nil {
			for _, row := range shell.lease.rows {
				if row.owner == shell.lease {
					row.excused, row.line.excused = true, true
					row.lastCrashAlone = len(r.scheduler.batches) == 1 && len(shell.lease.rows) == 1 && len(r.running) <= 1
				}
			}
		}
	}
	r.disturb(time.Second)
	for slot, relay := range r.relays {
		if relay == r {
			r.after(time.Second, func() { r.startRelay(slot) })
		}
	}
}
