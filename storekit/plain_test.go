package storekit_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// The conformance kits run on a real Database in examples/sqlstore. These tests are for
// what that one never does.

type sliceTx struct{ ended bool }

// sliceTable is enough of a Database to insert and claim. Like many a MySQL table, it
// holds any bytes, and its unique index ignores case.
type sliceTable struct {
	storekit.Database[*sliceTx]

	rows []storekit.Row
}

func (*sliceTable) Transact(_ context.Context, work func(*sliceTx) error) error {
	return work(&sliceTx{})
}

func (*sliceTable) Lock(_ context.Context, tx *sliceTx) error {
	if tx.ended {
		return evtoutbox.ErrNoTransaction
	}
	return nil
}

func (d *sliceTable) Now(ctx context.Context, tx *sliceTx) (time.Time, error) {
	return time.Now(), d.Lock(ctx, tx)
}

func (*sliceTable) PausedTopics(context.Context, *sliceTx) ([]string, error) { return nil, nil }

func (d *sliceTable) find(id string) int {
	return slices.IndexFunc(d.rows, func(r storekit.Row) bool { return strings.EqualFold(r.ID, id) })
}

func (d *sliceTable) Insert(_ context.Context, _ *sliceTx, rows []storekit.Row) (stored []string, _ error) {
	for _, row := range rows {
		if row.Seq = int64(len(d.rows) + 1); d.find(row.ID) < 0 {
			d.rows = append(d.rows, row)
		} else {
			stored = append(stored, row.ID)
		}
	}
	return stored, nil
}

func (d *sliceTable) Update(_ context.Context, _ *sliceTx, rows []storekit.Row) error {
	for _, row := range rows {
		d.rows[d.find(row.ID)].State = row.State
	}
	return nil
}

func (d *sliceTable) Select(_ context.Context, _ *sliceTx, q storekit.Query) (found []storekit.Row, _ error) {
	for i, r := range d.rows {
		follows := r.InLine() && slices.ContainsFunc(d.rows[:i], func(o storekit.Row) bool { return o.InLine() && o.Key == r.Key })
		if map[storekit.QueryKind]bool{
			storekit.ByID:  slices.ContainsFunc(q.Values, func(id string) bool { return d.find(id) == i }),
			storekit.Heads: r.Due(q.Now) && !follows && (q.After == nil || r.Seq > q.After.Seq),
			storekit.Lines: r.InLine() && slices.Contains(q.Values, r.Key),
		}[q.Kind] {
			found = append(found, r)
		}
	}
	return found[:min(len(found), q.Limit)], nil
}

func plainInbox(t *testing.T, table *sliceTable) *storekit.PlainInbox[*sliceTx] {
	t.Helper()
	inbox, err := storekit.NewInbox(table, storekit.Config{})
	require.NoError(t, err)
	return inbox
}

func claimOne(t *testing.T, store evtoutbox.Store) evtoutbox.ClaimedMessage {
	t.Helper()
	batch, err := store.Claim(t.Context(), evtoutbox.ClaimRequest{Limit: 1})
	require.NoError(t, err)
	require.Len(t, batch.Messages(), 1)
	return batch.Messages()[0]
}

func TestAnIDThatTheTableMistakesForAnotherIsNotReportedAsWritten(t *testing.T) {
	table := &sliceTable{rows: []storekit.Row{{Message: evtoutbox.Message{ID: "a", Topic: "t"}, Seq: 1}}}
	other := evtoutbox.Message{ID: "A", Topic: "t"}

	_, err := plainInbox(t, table).Receive(t.Context(), other)
	require.ErrorContains(t, err, "exactly that ID")

	outbox, err := storekit.NewOutbox(table, storekit.Config{})
	require.NoError(t, err)
	_, err = outbox.Enqueue(t.Context(), &sliceTx{}, other)
	require.ErrorContains(t, err, "exactly that ID")
}

func TestRowsThatAreNotTextDoNotStallClaims(t *testing.T) {
	table := &sliceTable{rows: []storekit.Row{
		{Message: evtoutbox.Message{ID: "\xff", Topic: "t"}, Seq: 1},
		{Message: evtoutbox.Message{ID: "bad key", Topic: "t", Key: "\x00"}, Seq: 2},
		{Message: evtoutbox.Message{ID: "good", Topic: "t"}, Seq: 3},
	}}
	inbox := plainInbox(t, table)
	for _, want := range []string{"\xff", "bad key", "good"} {
		assert.Equal(t, want, claimOne(t, inbox).ID)
	}
}

func TestAHandlerThatEndsItsTransactionIsNotRunAgain(t *testing.T) {
	for _, returned := range []error{nil, errors.New("failed after its commit")} {
		table := &sliceTable{rows: []storekit.Row{{Message: evtoutbox.Message{ID: "a", Topic: "t"}, Seq: 1}}}
		inbox := plainInbox(t, table)
		msg := claimOne(t, inbox)
		for _, ends := range []bool{true, false} {
			err := inbox.Handler(func(_ context.Context, tx *sliceTx, _ evtoutbox.ClaimedMessage) error {
				tx.ended = ends
				return returned
			}).Publish(t.Context(), msg)
			assert.Equal(t, ends, errors.Is(err, evtoutbox.ErrPermanent), "%v", err)
			assert.Equal(t, ends || returned != nil, table.rows[0].PublishedAt.IsZero())
		}
	}
}

// cancellingTable has an open cancel on every row. It has no Delete, which would wait for that.
type cancellingTable struct {
	*sliceTable
	storekit.CancellingDatabase[*sliceTx]
}

func (cancellingTable) TryLockRow(context.Context, *sliceTx, int64) (bool, error) { return false, nil }

func TestRepairAndEraseDoNotWaitForAnOpenCancel(t *testing.T) {
	msg := evtoutbox.Message{ID: "a", Topic: "t", DeliverAfter: time.Now().Add(time.Hour)}
	outbox, err := storekit.NewOutbox(cancellingTable{sliceTable: &sliceTable{rows: []storekit.Row{{Message: msg, Seq: 1}}}}, storekit.Config{})
	require.NoError(t, err)
	listed := evtoutbox.Record{Message: msg, Status: evtoutbox.StatusScheduled}

	repaired, err := outbox.Repair(t.Context(), evtoutbox.ActionCancel, listed)
	require.NoError(t, err)
	assert.Empty(t, repaired)
	_, err = outbox.Erase(t.Context(), listed)
	assert.ErrorContains(t, err, `cancelling "a"`)
}

func TestCancelNamesWhatTheDatabaseLacks(t *testing.T) {
	outbox, err := storekit.NewOutbox(&sliceTable{}, storekit.Config{})
	require.NoError(t, err)
	_, err = outbox.Cancel(t.Context(), &sliceTx{}, "a")
	assert.ErrorIs(t, err, errors.ErrUnsupported)
	assert.ErrorContains(t, err, "CancellingDatabase")
}
