//go:build unix

package chaos

import (
	"cmp"
	"errors"
	"sync"
	"time"
)

// longSilence outlasts every timeout of ours, and fills each pool with dials that hang.
const longSilence = time.Minute

// Only one kind of relay runs during a silence, or the quicker would hide the slower.
var (
	libraryWithoutBroker   = silence("library relay's broker link", true, func(r *relay) []*link { return []*link{r.toBroker} })
	libraryWithoutDatabase = silence("library relay's database link", true, func(r *relay) []*link { return []*link{r.toStore} })
	binariesWithoutEither  = silence("all links of the binaries", false, func(r *relay) []*link { return []*link{r.toStore, r.toBroker} })
)

func silence(what string, ofLibrary bool, linksOf func(*relay) []*link) strike {
	do := func(s *strike) error {
		silenced, stopped := s.relays[1:], s.relays[:1]
		if ofLibrary {
			silenced, stopped = stopped, silenced
		}
		for _, relay := range stopped {
			if err := relay.checkAlive(); err != nil {
				return err
			}
			relay.Kill()
		}
		if err := s.awaitCaughtUp(); err != nil {
			return err
		}
		var silent sync.WaitGroup
		for _, relay := range silenced {
			for _, l := range linksOf(relay) {
				silent.Go(func() { _ = l.swallow(s.hold) }) // It cannot fail.
			}
		}
		silent.Wait()
		var errs []error
		for _, relay := range silenced {
			errs = append(errs, relay.checkAlive())
		}
		err := s.serviceReturns(errors.Join(errs...))
		for _, relay := range stopped {
			err = cmp.Or(err, relay.start())
		}
		return err
	}
	return strike{fault: fault{name: what + " silent", target: theNetwork, timed: resumption, do: do}, hold: longSilence, alone: true}
}
