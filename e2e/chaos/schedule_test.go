//go:build unix

package chaos

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// A schedule deals faults in rounds. The seed fixes their order, victims and
// lengths. It cannot fix what the processes are doing when each one lands.
type schedule struct {
	random *rand.Rand
	faults []fault
	// untimed has, for each kind of recovery, the faults whose turn alone is to come.
	untimed map[recoveryKind][]fault
}

// A round is a storm, in which every fault strikes once and the lanes run side by
// side, and then some faults alone, whose recovery is timed.
type round struct {
	lanes [laneCount][]strike
	alone []strike
}

// Each relay has the lane of its number.
const (
	producerLane = relayCount + iota
	serverLane
	webhookLane
	laneCount
)

func newSchedule(seed uint64, faults []fault) *schedule {
	return &schedule{random: rand.New(rand.NewPCG(seed, 0)), faults: faults, untimed: map[recoveryKind][]fault{}}
}

func (s *schedule) next(timed ...recoveryKind) (r round) {
	for _, f := range s.shuffled() {
		switch st := s.plan(f); f.target {
		case riggedRelay, plainRelay:
			r.lanes[st.victim] = append(r.lanes[st.victim], st)
		case aProducer:
			st.pause *= 20 // Its lane is short.
			r.lanes[producerLane] = append(r.lanes[producerLane], st)
		case theServers:
			st.pause *= 10
			r.lanes[serverLane] = append(r.lanes[serverLane], st)
		case theWebhooks:
			st.pause *= 5
			r.lanes[webhookLane] = append(r.lanes[webhookLane], st)
		case theNetwork:
		}
	}
	for _, kind := range timed {
		if len(s.untimed[kind]) == 0 {
			s.untimed[kind] = slices.DeleteFunc(s.shuffled(), func(f fault) bool { return f.timed != kind })
		}
		st := s.plan(s.untimed[kind][0])
		st.alone = true
		r.alone, s.untimed[kind] = append(r.alone, st), s.untimed[kind][1:]
	}
	return r
}

// timedKinds returns the arguments for next that give each fault its turn alone, or that part of them.
func (s *schedule) timedKinds(part float64) (kinds []recoveryKind) {
	counts := map[recoveryKind]float64{}
	for _, f := range s.faults {
		counts[f.timed]++
	}
	for _, kind := range recoveryKinds {
		kinds = append(kinds, slices.Repeat([]recoveryKind{kind}, int(math.Ceil(counts[kind]*part)))...)
	}
	s.random.Shuffle(len(kinds), func(i, j int) { kinds[i], kinds[j] = kinds[j], kinds[i] })
	return kinds
}

func (s *schedule) shuffled() []fault {
	faults := slices.Clone(s.faults)
	s.random.Shuffle(len(faults), func(i, j int) { faults[i], faults[j] = faults[j], faults[i] })
	return faults
}

func (s *schedule) plan(f fault) strike {
	st := strike{fault: f, pause: time.Duration(s.random.IntN(300)) * time.Millisecond, hold: time.Duration(200+s.random.IntN(1300)) * time.Millisecond}
	switch f.target {
	case plainRelay:
		st.victim = 1 + s.random.IntN(relayCount-1)
	case aProducer:
		st.victim = s.random.IntN(producerCount)
	default:
	}
	return st
}

func (s strike) String() string {
	victim := map[target]string{riggedRelay: "relay", plainRelay: "relay", aProducer: "producer"}[s.target]
	if victim == "" {
		return fmt.Sprintf("%s (%s)", s.name, s.hold)
	}
	return fmt.Sprintf("%s (%s-%d, %s)", s.name, victim, s.victim, s.hold)
}

func (r *run) play(round round) error {
	var (
		storm sync.WaitGroup
		errs  [laneCount]error
	)
	for i, lane := range round.lanes {
		storm.Go(func() {
			for j := 0; j < len(lane) && errs[i] == nil; j++ {
				errs[i] = r.inflict(lane[j])
			}
		})
	}
	storm.Wait()
	if err := errors.Join(errs[:]...); err != nil {
		return err
	}
	for _, s := range round.alone {
		if err := r.awaitCalm(); err != nil {
			return err
		}
		if err := r.inflict(s); err != nil {
			return err
		}
	}
	return r.awaitCaughtUp()
}

func (r *run) inflict(s strike) error {
	s.run = r
	time.Sleep(s.pause)
	r.journal.Println("begin", s)
	if err := s.do(&s); err != nil {
		return fmt.Errorf("%s: %w", s, err)
	}
	r.journal.Println("end  ", s)
	r.tally.noteFault(s.name)
	return nil
}

func TestScheduleFollowsFromItsSeed(t *testing.T) {
	faults := (&run{broker: &broker{}}).faults()
	deal := func(seed uint64) (text string) {
		s := newSchedule(seed, faults)
		for range 3 {
			r := s.next(takeover, resumption)
			for _, st := range slices.Concat(append(r.lanes[:], r.alone)...) {
				text += fmt.Sprintln(st.pause, st)
			}
		}
		return text
	}
	first := deal(1)
	assert.Equal(t, first, deal(1))
	assert.NotEqual(t, first, deal(2))
}

func TestEveryTimedFaultHasItsTurnAlone(t *testing.T) {
	faults := (&run{broker: &broker{}}).faults()
	var want, got []string
	for _, f := range faults {
		if f.timed != "" {
			want = append(want, f.name)
		}
	}
	s := newSchedule(1, faults)
	for _, st := range s.next(s.timedKinds(1)...).alone {
		got = append(got, st.name)
	}
	assert.ElementsMatch(t, want, got)
}
