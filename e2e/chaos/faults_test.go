//go:build unix

package chaos

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/evtoutbox/outbox/internal/testkit"
)

// A fault is one kind of harm. Its function returns when the harm is undone, and
// fails if it could not be done.
type fault struct {
	name   string
	target target
	do     func(*strike) error

	// timed is the recovery that it measures when it strikes alone, if any.
	timed recoveryKind
}

// A target suffers one fault at a time.
type target int

const (
	riggedRelay target = iota
	plainRelay
	aProducer
	theServers
	theWebhooks
	// theNetwork is every relay's link at once, so no other fault may overlap.
	theNetwork
)

// A strike is a fault as the schedule has it.
type strike struct {
	*run
	fault

	// victim is the number of the relay or producer.
	victim int
	// pause comes before it, and hold is how long it lasts, if that is a choice.
	pause, hold time.Duration
	alone       bool
}

func (s *strike) relay() *relay { return s.relays[s.victim] }

// faults returns all that can befall this run.
func (r *run) faults() []fault {
	faults := []fault{
		crashFault(crashAfterClaim), crashFault(crashAfterPublish), crashFault(crashBeforeAck), crashFault(crashAfterAck),
		freezeFault(freezeAfterClaim), freezeFault(freezeBeforeAck),
		trapFault(claimReplyLost), trapFault(ackNotWritten), trapFault(ackReplyLost), trapFault(poolExhausted),
		{name: "relay killed", target: plainRelay, do: killRelay, timed: takeover},
		{name: "relay frozen", target: plainRelay, do: freezeRelay},
		{name: "producer killed", target: aProducer, do: func(s *strike) error { return s.producers[s.victim].restart() }},
	}
	faults = append(faults, linkFaults("broker", func(r *relay) *link { return r.toBroker })...)
	if len(r.database.addrs) > 0 {
		faults = append(faults, linkFaults("database", func(r *relay) *link { return r.toStore })...)
	}
	if len(r.wrongClocks) > 0 {
		faults = append(faults, fault{name: "relay's clock wrong", target: plainRelay, do: spoilClock})
	}
	return slices.Concat(faults, webhookFaults(), r.broker.faults(), r.database.faults)
}

// spring arms the trap, and waits until the relay has walked into it.
func (s *strike) spring(t trap, hold time.Duration) error {
	if err := s.relay().tell(hold, t); err != nil {
		return cmp.Or(s.relay().checkAlive(), err)
	}
	select {
	case <-s.relay().sprung:
		return nil
	case <-s.relay().Exited():
		if len(s.relay().sprung) == 0 {
			return s.relay().checkAlive()
		}
		<-s.relay().sprung
		return nil
	case <-time.After(patience):
		return errors.New("the relay never came to that step")
	}
}

func trapFault(t trap) fault {
	return fault{name: string(t), target: riggedRelay, do: func(s *strike) error {
		err := s.spring(t, s.hold)
		time.Sleep(s.hold)
		return err
	}}
}

func crashFault(t trap) fault {
	f := fault{name: string(t), target: riggedRelay, do: func(s *strike) error {
		if err := s.spring(t, 0); err != nil {
			return err
		}
		<-s.relay().Exited()
		return cmp.Or(s.relayDied(), s.relay().start())
	}}
	if t != crashAfterAck { // By then it may hold nothing.
		f.timed = takeover
	}
	return f
}

func freezeFault(t trap) fault {
	return fault{name: string(t), target: riggedRelay, do: func(s *strike) error {
		if err := s.spring(t, 0); err != nil {
			return err
		}
		return s.thawPastLease()
	}}
}

// thawPastLease leaves time for the claims to be freed and delivered by others.
func (s *strike) thawPastLease() error {
	time.Sleep(s.lease + poll + s.hold/4)
	return syscall.Kill(s.relay().PID(), syscall.SIGCONT)
}

// catchInFlight slows the relay's publishes, so that it is likely to hold a claim.
func (s *strike) catchInFlight() error {
	return cmp.Or(s.relay().toBroker.delay(3*latency), s.relay().checkAlive())
}

func killRelay(s *strike) error {
	if err := s.catchInFlight(); err != nil {
		return err
	}
	s.relay().Kill()
	return cmp.Or(s.relayDied(), s.relay().start())
}

func freezeRelay(s *strike) error {
	if err := s.catchInFlight(); err != nil {
		return err
	}
	return cmp.Or(syscall.Kill(s.relay().PID(), syscall.SIGSTOP), s.thawPastLease())
}

// spoilClock leaves the clock wrong for all later faults, ahead or behind.
func spoilClock(s *strike) error {
	s.relay().program = s.wrongClocks[s.hold.Milliseconds()%int64(len(s.wrongClocks))]
	return s.relay().restart()
}

func linkFaults(server string, linkOf func(*relay) *link) []fault {
	ofOne := func(name string, harm func(*link, time.Duration) error) fault {
		return fault{name: server + " link " + name, target: plainRelay, do: func(s *strike) error { return harm(linkOf(s.relay()), s.hold) }}
	}
	ofAll := func(name string, harm func(*link, time.Duration) error) fault {
		return fault{name: "all " + server + " links " + name, target: theNetwork, timed: resumption, do: func(s *strike) error {
			var harming sync.WaitGroup
			errs := make([]error, len(s.relays))
			for i, relay := range s.relays {
				harming.Go(func() { errs[i] = harm(linkOf(relay), s.hold) })
			}
			harming.Wait()
			return s.serviceReturns(errors.Join(errs...))
		}}
	}
	return []fault{
		ofOne("cut", (*link).cut), ofOne("delayed", (*link).delay), ofOne("swallowed", (*link).swallow),
		ofAll("cut", (*link).cut), ofAll("swallowed", (*link).swallow),
	}
}

func serverFault(name string, do func(*strike) error) fault {
	return fault{name: name, target: theServers, do: do, timed: resumption}
}

func (b *broker) faults() []fault {
	if len(b.nodes) == 1 {
		return []fault{serverFault("broker killed", func(s *strike) error {
			b.nodes[0].Kill()
			time.Sleep(s.hold)
			if err := b.nodes[0].Start(); err != nil {
				return err
			}
			return s.serviceReturns(b.awaitWrites(nil))
		})}
	}
	loseLeader := func(name string, lose, bringBack func(*testkit.Node) error) fault {
		return serverFault(name, func(s *strike) error {
			leader, err := b.leader()
			if err != nil {
				return err
			}
			if err := lose(leader); err != nil {
				return err
			}
			return cmp.Or(s.serviceReturns(b.awaitWrites(leader)), bringBack(leader))
		})
	}
	return []fault{
		loseLeader("stream's leader killed", func(leader *testkit.Node) error {
			leader.Kill()
			return nil
		}, (*testkit.Node).Start),
		loseLeader("stream's leader frozen", (*testkit.Node).Freeze, (*testkit.Node).Thaw),
	}
}

// patience is how long anything may take, on a very busy machine, before it is stuck.
const patience = 6 * time.Minute

// await tries until there is no error.
func await(what string, try func(context.Context) error) error {
	for deadline := time.Now().Add(patience); ; time.Sleep(100 * time.Millisecond) {
		ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
		err := try(ctx)
		cancel()
		if err == nil {
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("waited %s until %s: %w", patience, what, err)
		}
	}
}
