package mysql_test

import (
	"bytes"
	"context"
	"database/sql"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit/mysqltest"
	"github.com/evtoutbox/outbox/internal/testkit/registrytest"
	"github.com/evtoutbox/outbox/stores/mysql"
)

func TestNoConnectionSettingChangesTheResult(t *testing.T) {
	onEachFlavor(t, func(t *testing.T, flavor *mysqltest.Flavor) {
		settings := []string{
			"sql_mode=''&parseTime=true&loc=Asia/Tokyo&time_zone='-09:30'&clientFoundRows=true&interpolateParams=true&autocommit=0&charset=latin1",
			"sql_mode='ANSI,NO_BACKSLASH_ESCAPES,HIGH_NOT_PRECEDENCE,TRADITIONAL,PAD_CHAR_TO_FULL_LENGTH'&interpolateParams=true&charset=binary",
			"charset=gbk&clientFoundRows=true&parseTime=true&loc=Asia/Tokyo&" + isolationLevel(flavor, "READ-UNCOMMITTED"),
			"character_set_connection=latin1&character_set_results=ascii&time_zone='-09:30'&" + isolationLevel(flavor, "READ-COMMITTED"),
			"charset=utf8mb4&collation=utf8mb4_general_ci&autocommit=0&maxAllowedPacket=1048576&" + isolationLevel(flavor, "SERIALIZABLE"),
			"columnsWithAlias=true&multiStatements=true&tinyInt1IsBool=true&compress=true&auto_increment_increment=7&unique_checks=0",
			"sql_select_limit=1&sql_safe_updates=1&max_join_size=100000",
		}
		if flavor == mysqltest.MariaDB {
			settings = append(settings, "innodb_snapshot_isolation=ON", "sql_mode='ORACLE,EMPTY_STRING_IS_NULL,SIMULTANEOUS_ASSIGNMENT'")
		}
		if testing.Short() {
			settings = settings[:1]
		}
		url := flavor.Database(t)
		for i, setting := range settings {
			t.Run(setting, func(t *testing.T) { exercise(t, connect(t, with(url, setting)), fmt.Sprint("t", i)) })
		}
	})
}

func TestNoServerSettingChangesTheResult(t *testing.T) {
	slow(t)
	onEachFlavor(t, func(t *testing.T, flavor *mysqltest.Flavor) {
		url := flavor.Private(t, "--max-allowed-packet=1M", "--character-set-server=latin1", "--default-time-zone=+13:00", "--sql-mode=", "--autocommit=0",
			"--default-storage-engine=MyISAM", "--innodb-default-row-format=compact", "--transaction-isolation=SERIALIZABLE", "--innodb-autoinc-lock-mode=0",
			"--log-bin=log", "--binlog-format=MIXED", "--innodb-flush-method=nosync")
		exercise(t, connect(t, url), "prepared")
		exercise(t, connect(t, with(url, "interpolateParams=true")), "interpolated")
	})
}

// exercise makes every kind of call, with the values that a setting would be likeliest to change.
func exercise(t *testing.T, db *sql.DB, name string) {
	ctx, store := t.Context(), migrated(t, db, mysql.Config{Table: name, Retention: time.Hour})
	require.NoError(t, store.Check(ctx))
	const record = `"é語😀'\\"`
	require.NoError(t, store.SaveRelay(ctx, "a", []byte(record), time.Minute))
	saved := registrytest.Read(t, store).Relays
	require.Len(t, saved, 1)
	assert.Equal(t, record, string(saved[0].Record))
	assert.Less(t, saved[0].Age.Abs(), time.Minute)
	large := make([]byte, 900<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(large)
	msgs := []evtoutbox.Message{
		{ID: "é語😀'\\", Topic: "Té", Key: "ключ", Payload: []byte{0, '\\', '\'', 0xbf, '\'', 0xff}, Headers: map[string]string{"A": `"é😀\`}},
		{ID: "a", Topic: "t", Key: "ключ", Payload: []byte{}},
		{ID: "A", Topic: "t", Payload: large, Priority: -1},
		{ID: "á", Topic: "t", Payload: large, Priority: -2, DeliverAfter: time.Date(2001, 2, 3, 4, 5, 6, 7e6, time.UTC)},
	}
	soon, later := note("soon😀"), note("later😀")
	soon.DeliverAfter, later.DeliverAfter = time.Now().Add(20*time.Minute), time.Now().Add(20*time.Minute)
	commit(t, db, store, append(msgs, soon, later)...)
	require.NoError(t, transact(ctx, db, func(tx *sql.Tx) error {
		receipts, err := store.Enqueue(ctx, tx, msgs[0], msgs[1], later)
		require.NoError(t, err)
		assert.Equal(t, []evtoutbox.Receipt{{ID: msgs[0].ID, Duplicate: true}, {ID: "a", Duplicate: true}, {ID: later.ID, Duplicate: true}}, receipts)
		_, err = store.Enqueue(ctx, tx, note("left out"), note("a"))
		assert.ErrorIs(t, err, evtoutbox.ErrIDConflict)
		report, err := store.Cancel(ctx, tx, later.ID, "a", "unknown")
		assert.Equal(t, []evtoutbox.Cancellation{
			{ID: later.ID, Outcome: evtoutbox.Cancelled}, {ID: "a", Outcome: evtoutbox.CancelTooLate}, {ID: "unknown", Outcome: evtoutbox.CancelNotFound},
		}, report)
		return err
	}))

	require.NoError(t, store.Subscribe(ctx, evtoutbox.Subscription{Name: "all", Topic: "*"}))
	copying, _, err := store.ClaimToCopy(ctx, evtoutbox.ClaimRequest{Limit: 10})
	require.NoError(t, err)
	require.NoError(t, copying.Extend(ctx))
	require.NoError(t, copying.Ack(ctx, copying.Messages()...))
	queue, err := store.QueueOf("all")
	require.NoError(t, err)
	batch := claim(t, queue, evtoutbox.ClaimRequest{})
	require.Len(t, batch.Messages(), len(msgs))
	for i, got := range batch.Messages() {
		assert.True(t, bytes.Equal(msgs[i].Payload, got.Payload), got.ID)
		msgs[i].Payload, got.Payload = nil, nil
		assert.Equal(t, msgs[i], got.Message)
		assert.WithinDuration(t, time.Now(), got.CreatedAt, 10*time.Minute)
	}
	require.NoError(t, batch.Fail(ctx, evtoutbox.Failure{Message: batch.Messages()[0], Error: "né", Delay: time.Hour}))
	require.NoError(t, batch.Close(ctx))
	failed := lookup(t, queue, msgs[0].ID)[0]
	assert.Equal(t, "né", failed.LastError)
	assert.WithinDuration(t, time.Now().Add(time.Hour), failed.RetryAt, 10*time.Minute)
	assert.Equal(t, []string{"A", "á"}, deliver(t, queue, evtoutbox.ClaimRequest{}))

	groups, err := store.Summarize(ctx, evtoutbox.SummarizeRequest{By: evtoutbox.GroupByTopic, Limit: 9, Filter: evtoutbox.Filter{Since: time.Now().Add(-10 * time.Minute)}})
	require.NoError(t, err)
	assert.Equal(t, []evtoutbox.Group{
		{Value: "t", Counts: evtoutbox.Counts{ByStatus: map[evtoutbox.Status]int{evtoutbox.StatusPublished: 3, evtoutbox.StatusScheduled: 1}}},
		{Value: "Té", Counts: evtoutbox.Counts{ByStatus: map[evtoutbox.Status]int{evtoutbox.StatusPublished: 1}}},
	}, groups)
	idle, err := store.IdleFor(ctx, time.Hour)
	require.NoError(t, err)
	assert.InDelta(t, 15*time.Minute, idle, float64(5*time.Minute))
	exerciseInbox(t, db, name+"_in")
}

func exerciseInbox(t *testing.T, db *sql.DB, name string) {
	ctx, inbox := t.Context(), migratedInbox(t, db, mysql.InboxConfig{Table: name})
	arrivals, err := inbox.Receive(ctx, note("😀"), evtoutbox.Message{ID: "no topic"})
	require.NoError(t, err)
	assert.Equal(t, evtoutbox.ArrivalSetAside, arrivals[1].State)
	var seen []bool
	handler := inbox.Handler(func(ctx context.Context, tx *sql.Tx, _ evtoutbox.ClaimedMessage) error {
		for _, id := range []string{"😁", "😁", "😂"} {
			before, err := inbox.MarkSeen(ctx, tx, id)
			if seen = append(seen, before); err != nil {
				return err
			}
		}
		return nil
	})
	msg := claim(t, inbox, evtoutbox.ClaimRequest{}).Messages()[0]
	require.NoError(t, handler.Publish(ctx, msg))
	assert.ErrorIs(t, handler.Publish(ctx, msg), evtoutbox.ErrClaimLost)
	assert.Equal(t, []bool{false, true, false, true, true, true}, seen)
	assert.Equal(t, evtoutbox.StatusPublished, lookup(t, inbox, "😀")[0].Status)
}

func TestThePoolsOtherUsersFeelNothing(t *testing.T) {
	onEachFlavor(t, func(t *testing.T, flavor *mysqltest.Flavor) {
		level := isolationLevel(flavor, "SERIALIZABLE")
		db := connect(t, with(flavor.Database(t), "autocommit=0&sql_mode='ANSI_QUOTES'&wait_timeout=777&sql_select_limit=50&"+level))
		db.SetMaxOpenConns(1)
		settings := func() (all string) {
			variable, _, _ := strings.Cut(level, "=")
			require.NoError(t, db.QueryRowContext(t.Context(),
				"SELECT CONCAT_WS(' ', CONNECTION_ID(), @@autocommit, @@sql_mode, @@wait_timeout, @@sql_select_limit, @@"+variable+")").Scan(&all))
			return all
		}
		before := settings()
		exercise(t, db, "outbox")
		assert.Equal(t, before, settings())
		execute(t, db, "SET TRANSACTION READ WRITE") // It fails if a transaction was left open.
	})
}
