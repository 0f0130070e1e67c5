//go:build unix

package chaos

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

// producerRole posts to accounts that it shares with the other producers. It prints
// the outcome, ID and number of messages of each posting. A number on standard input
// is a rate to keep whatever the relays do, or with zero ends that.
type producerRole struct {
	Store string
	Seed  uint64
	// Rate is the messages to commit in a second, while the relays keep up.
	Rate int
	// Late is the age of an unpublished message at which they do not.
	Late time.Duration
	// Tellers, if set, is how many post at once, each on a connection of its own.
	Tellers int
}

// The outcomes that a producer prints.
const (
	saidCommitted  = "committed"
	saidRolledBack = "rolled-back"
	saidFailed     = "failed" // It may have committed all the same.
	saidDiskFull   = "disk-full"
	saidLockedOut  = "locked-out" // By a deadlock or a lock timeout.
)

const (
	accounts     = 200
	usualTellers = 2 // in each producer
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
	var (
		slow  atomic.Bool
		paced atomic.Int64
	)
	go func() {
		for orders := bufio.NewScanner(os.Stdin); orders.Scan(); {
			rate, _ := strconv.ParseInt(orders.Text(), 10, 64) // The harness printed it.
			paced.Store(rate)
		}
	}()
	currentRate := func() int {
		if slow.Load() {
			return cmp.Or(int(paced.Load()), trickle)
		}
		return cmp.Or(int(paced.Load()), r.Rate)
	}
	tellers := cmp.Or(r.Tellers, usualTellers)
	for teller := range uint64(tellers) {
		own := books
		if r.Tellers > 0 {
			if own, err = openBooks(r.Store); err != nil {
				return err
			}
		}
		go keepPosting(own, rand.New(rand.NewPCG(r.Seed, teller)), tellers, currentRate)
	}
	// On a machine that is too slow for the rate, the backlog would grow without end.
	for ; ; time.Sleep(time.Second) {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		late, err := books.unpublished(ctx, time.Now().Add(-r.Late))
		cancel()
		slow.Store(late != "" || err != nil)
	}
}

func keepPosting(books books, random *rand.Rand, tellers int, currentRate func() int) {
	for {
		began, rate := time.Now(), currentRate()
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

		outcome, pause := saidFailed, time.Duration(tellers)*50*time.Millisecond
		switch {
		case err == nil:
			outcome, pause = saidCommitted, time.Duration(p.Messages*tellers)*time.Second/time.Duration(rate)
		case errors.Is(err, errChangedMind):
			outcome, pause = saidRolledBack, 0
		case isDiskFull(err):
			outcome = saidDiskFull
		case isLockedOut(err):
			outcome = saidLockedOut
			slog.Error("locked out", "posting", p.ID, "error", err)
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
