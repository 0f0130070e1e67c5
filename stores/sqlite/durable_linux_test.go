package sqlite_test

import (
	"context"
	"database/sql"
	"os"
	"syscall"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/sqlite"
)

// unflushed asks the kernel how many of the file's pages a power cut would lose.
func unflushed(t *testing.T, path string) uint64 {
	t.Helper()
	const sysCachestat = 451
	file, err := os.Open(path)
	require.NoError(t, err)
	defer file.Close()
	var (
		whole [2]uint64
		pages struct{ cached, dirty, writeback, evicted, recentlyEvicted uint64 }
	)
	_, _, errno := syscall.Syscall6(sysCachestat, file.Fd(), uintptr(unsafe.Pointer(&whole)), uintptr(unsafe.Pointer(&pages)), 0, 0, 0)
	if errno != 0 {
		t.Skipf("cachestat, which came with Linux 6.5: %v", errno)
	}
	return pages.dirty + pages.writeback
}

// requireFlushes runs lax, which commits without a flush, and then strict.
func requireFlushes(t *testing.T, path string, lax, strict func()) {
	t.Helper()
	lax()
	if unflushed(t, path+"-wal") == 0 {
		t.Skip("this file system shows no unflushed pages")
	}
	strict()
	require.Zero(t, unflushed(t, path+"-wal"), "pages that are not on the disk")
}

func openAt(t *testing.T, path, synchronous string) *sql.DB {
	return openDSN(t, path+"?_pragma=busy_timeout(10000)&_pragma=journal_mode(WAL)&_pragma=synchronous("+synchronous+")")
}

func TestAtomicThroughAPowerCutWhateverTheHandlesDefault(t *testing.T) {
	t.Parallel()
	for _, level := range []string{"NORMAL", "OFF"} {
		t.Run("claim/"+level, func(t *testing.T) {
			path := newPath(t)
			store := migrated(t, openAt(t, path, level), sqlite.Config{})
			requireFlushes(t, path,
				func() { fill(t, openAt(t, path, level), 1, "t", "NULL") },
				func() { require.Len(t, claim(t, store, evtoutbox.ClaimRequest{Limit: 1}).Messages(), 1) })
		})
		t.Run("receive/"+level, func(t *testing.T) {
			path := newPath(t)
			db := openAt(t, path, level)
			inbox := newInbox(t, db)
			requireFlushes(t, path, func() { execute(t, db, effectSQL, "other") }, func() {
				_, err := inbox.Receive(t.Context(), evtoutbox.Message{ID: "a", Topic: "t"})
				require.NoError(t, err)
			})
		})
		t.Run("handler/"+level, func(t *testing.T) {
			path := newPath(t)
			db := openAt(t, path, level)
			inbox := newInbox(t, db, "a")
			msg := claim(t, inbox, evtoutbox.ClaimRequest{Limit: 1}).Messages()[0]
			requireFlushes(t, path,
				func() { execute(t, db, effectSQL, "other") },
				func() { require.NoError(t, inbox.Handler(writeEffect).Publish(t.Context(), msg)) })
		})
	}
}

func TestReceivedCopyIsConfirmedOnlyOnceTheFirstIsOnDisk(t *testing.T) {
	t.Parallel()
	msg := evtoutbox.Message{ID: "a", Topic: "t"}
	markSeen := func(t *testing.T, db *sql.DB, inbox *sqlite.Inbox) (seenBefore bool) {
		require.NoError(t, inTransaction(t.Context(), db, func(ctx context.Context, tx *sql.Tx) (err error) {
			seenBefore, err = inbox.MarkSeen(ctx, tx, msg.ID)
			return err
		}))
		return seenBefore
	}
	t.Run("Receive", func(t *testing.T) {
		path := newPath(t)
		inbox := newInbox(t, open(t, path))
		requireFlushes(t, path, func() { markSeen(t, openAt(t, path, "NORMAL"), inbox) }, func() {
			arrivals, err := inbox.Receive(t.Context(), msg)
			require.NoError(t, err)
			require.Equal(t, evtoutbox.ArrivalProcessed, arrivals[0].State)
		})
	})
	t.Run("MarkSeen", func(t *testing.T) {
		path := newPath(t)
		db := open(t, path)
		inbox := newInbox(t, db)
		requireFlushes(t, path,
			func() { markSeen(t, openAt(t, path, "NORMAL"), inbox) },
			func() { require.True(t, markSeen(t, db, inbox)) })
	})
	t.Run("plain statement", func(t *testing.T) {
		path := newPath(t)
		db := open(t, path)
		newInbox(t, db)
		requireFlushes(t, path,
			func() { execute(t, openAt(t, path, "NORMAL"), seenSQL, msg.ID) },
			func() { execute(t, db, seenSQL, msg.ID) })
	})
	t.Run("Enqueue", func(t *testing.T) {
		store, db, path := newOutbox(t)
		requireFlushes(t, path,
			func() { require.NoError(t, commit(t.Context(), openAt(t, path, "NORMAL"), store, msg)) },
			func() { require.NoError(t, commit(t.Context(), db, store, msg)) })
		require.Equal(t, 1, scalar[int](t, db, "SELECT count(*) FROM outbox"))
	})
}
