//go:build unix

package chaos

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"time"
)

// producerRole posts to accounts that it shares with the other producers. It prints
// the outcome, ID and number of messages of each posting.
type producerRole struct {
	Store string
	Seed  uint64
	// Rate is the messages to commit in a second, while the relays keep up.
	Rate int
	// Late is the age of an unpublished message at which they do not.
	Late time.Duration
}

// The outcomes that a producer prints.
const (
	saidCommitted  = "committed"
	saidRolledBack = "rolled-back"
	saidFailed     = "failed" // It may have committed all the same.
	saidDiskFull   = "disk-full"
)

const (
	accounts = 200
	tellers  = 2 // in each producer
	// postingsPerSecond is what each teller aims at.
	postingsPerSecond = 5
	// trickle is the rate while the relays are behind. Traps need some traffic.
	trickle = 10
)

var errChangedMind = errors.New("the producer changed its mind")

func (r producerRole) play() error {
	books, err := openBooks(r.Store)
	if err != nil {
		return err
	}
	var slow atomic.Bool
	for teller := range uint64(tellers) {
		go r.keepPosting(books, rand.New(rand.NewPCG(r.Seed, teller)), &slow)
	}
	// On a machine that is too slow for the rate, the backlog would grow without end.
	for ; ; time.Sleep(time.Second) {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		late, err := books.unpublished(ctx, time.Now().Add(-r.Late))
		cancel()
		slow.Store(late != "" || err != nil)
	}
}

func (r producerRole) keepPosting(books books, random *rand.Rand, slow *atomic.Bool) {
	for {
		began, rate := time.Now(), r.Rate
		if slow.Load() {
			rate = trickle
		}
		usual := max(2, rate/(tellers*postingsPerSecond))
		p := newPosting(random.IntN(accounts), 1+random.IntN(2*usual-1))
		dice := random.IntN(20)
		ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
		err := books.post(ctx, p, func() error {
			switch dice {
			case 0, 1:
				return errChangedMind
			case 2:
				time.Sleep(50 * time.Millisecond) // Others that wrote later commit first.
			}
			return nil
		})
		cancel()

		outcome, pause := saidFailed, 100*time.Millisecond
		switch {
		case err == nil:
			outcome, pause = saidCommitted, time.Duration(p.Messages*tellers)*time.Second/time.Duration(rate)
		case errors.Is(err, errChangedMind):
			outcome, pause = saidRolledBack, 0
		case isDiskFull(err):
			outcome = saidDiskFull
		default:
			slog.Warn("could not post", "error", err)
		}
		fmt.Println(outcome, p.ID, p.Messages)
		time.Sleep(pause - time.Since(began))
	}
}

// isDiskFull goes by SQLite's text for SQLITE_FULL.
func isDiskFull(err error) bool {
	return err != nil && strings.Contains(err.Error(), "database or disk is full")
}
