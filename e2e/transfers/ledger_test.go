//go:build unix

package transfers

import (
	"fmt"
	"math/rand/v2"
)

type transfer struct {
	ID    string `json:"id"`
	Payer string `json:"payer"`
	Payee string `json:"payee"`
	Cents int64  `json:"cents"`
}

// ledger is the transfers of a run, and what must come of them. It shares no code
// with the services.
type ledger struct {
	transfers []transfer
	opening   map[string]int64

	balances map[string]int64
	paid     map[string]int64  // by payer
	statuses map[string]string // by transfer
}

// newLedger gives each payer too little for all of its transfers, so which ones are
// declined depends on their order. Payers are never paid, so nothing else matters.
func newLedger(random *rand.Rand, count int) *ledger {
	l := &ledger{opening: map[string]int64{}, balances: map[string]int64{}, paid: map[string]int64{}, statuses: map[string]string{}}
	accounts := min(count/10+1, 500)
	for n := range count {
		t := transfer{
			ID:    fmt.Sprint("transfer-", n),
			Payer: fmt.Sprint("customer-", random.IntN(accounts)),
			Payee: fmt.Sprint("shop-", random.IntN(accounts)),
			Cents: 1 + random.Int64N(10_000),
		}
		l.transfers = append(l.transfers, t)
		l.opening[t.Payer] += t.Cents * 9 / 10
	}
	for payer, cents := range l.opening {
		l.balances[payer], l.paid[payer] = cents, 0
	}
	for _, t := range l.transfers {
		l.statuses[t.ID] = "declined"
		if l.balances[t.Payer] >= t.Cents {
			l.statuses[t.ID] = "paid"
			l.balances[t.Payer] -= t.Cents
			l.balances[t.Payee] += t.Cents
			l.paid[t.Payer] += t.Cents
		}
	}
	return l
}
