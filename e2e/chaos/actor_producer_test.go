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
// replaces its rate.
type producerRole struct {
	Store string
	Seed  uint64
	// Rate is the messages to commit in a second.
	Rate int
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
	// leastPosting is the usual size at a low rate, where each transaction costs far more than its messages.
	leastPosting = 8
	// largestWebhookPosting bounds the usual size for a webhook, which takes a request for each message.
	largestWebhookPosting = 30

	shortestPostTimeout, longestPostTimeout = 3 * time.Second, time.Minute
)

var errChangedMind = errors.New("the producer changed its mind")

func (r producerRole) play() error {
	books, err := openBooks(r.Store)
	if err != nil {
		return err
	}
	var rate atomic.Int64
	rate.Store(int64(r.Rate))
	tellers := cmp.Or(r.Tellers, usualTellers)
	for teller := range uint64(tellers) {
		own := books
		if r.Tellers > 0 {
			if own, err = openBooks(r.Store); err != nil {
				return err
			}
		}
		go keepPosting(own, rand.New(rand.NewPCG(r.Seed, teller)), tellers, &rate)
	}
	for orders := bufio.NewScanner(os.Stdin); orders.Scan(); {
		ordered, _ := strconv.ParseInt(orders.Text(), 10, 64) // The harness printed it.
		rate.Store(ordered)
	}
	return errors.New("standard input was closed")
}

func keepPosting(books books, random *rand.Rand, tellers int, currentRate *atomic.Int64) {
	for timeout := shortestPostTimeout; ; {
		began, rate := time.Now(), int(currentRate.Load())
		usual := max(2, min(leastPosting, rate/postingsPerSecond), rate/(tellers*postingsPerSecond))
		account := random.IntN(accounts)
		if routeOf(account) != bankRoute {
			usual = min(usual, largestWebhookPosting)
		}
		p := newPosting(account, 1+random.IntN(2*usual-1))
		dice := random.IntN(20)
		ctx, cancel := context.WithTimeout(context.Background(), timeout)
		err := books.post(ctx, p, func() error {
			switch dice {
			case 0, 1:
				return errChangedMind
			case 2:
				time.Sleep(50 * time.Millisecond) // Others that wrote later commit first.
			}
			return nil
		})
		// A timeout closes the connection. With a fixed one, a starved server would do nothing but log tellers in.
		if ctx.Err() != nil {
			timeout = min(2*timeout, longestPostTimeout)
		} else if err == nil {
			timeout = max(shortestPostTimeout, min(timeout, 4*time.Since(began)))
		}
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
