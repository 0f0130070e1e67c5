package compat

import (
	"context"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/evtoutbox/outboxtest"
	"github.com/evtoutbox/outbox/internal/testkit"
)

const (
	outbox = "outbox"
	inbox  = "inbox"

	patience = time.Minute

	schemaDiffers = "change a released format in a new migration; for an unreleased one, delete its fixture and run `make record`"
)

var quiet = slog.New(slog.DiscardHandler)

// database is an empty one of some product. An outbox or inbox in it has its kind as
// its name.
type database interface {
	open(kind string, retention time.Duration) box

	// insert writes to the outbox by the producer contract.
	insert(evtoutbox.Message) error

	// dump returns the schema and rows as text, and load runs that with the driver alone.
	dump(kind string) string
	load(text string)

	// schema describes every object in the database.
	schema() []string

	// states returns the values that the store's own state column has.
	states(kind string) []string
}

type store interface {
	evtoutbox.Store
	evtoutbox.Checker
	Migrate(context.Context) error
}

// box is an outbox or inbox.
type box struct {
	store

	put func(evtoutbox.Message) error

	// Only an inbox has these. The handler calls back within its transaction.
	markSeen func(id string) (bool, error)
	handler  func(evtoutbox.TransportFunc) evtoutbox.Transport
}

func receiveInto(t *testing.T, in evtoutbox.Inbox) func(evtoutbox.Message) error {
	return func(msg evtoutbox.Message) error {
		_, err := in.Receive(t.Context(), msg)
		return err
	}
}

func handlerOf[Tx any](wrap func(evtoutbox.Handler[Tx]) evtoutbox.Transport) func(evtoutbox.TransportFunc) evtoutbox.Transport {
	return func(publish evtoutbox.TransportFunc) evtoutbox.Transport {
		return wrap(func(ctx context.Context, _ Tx, msg evtoutbox.ClaimedMessage) error { return publish(ctx, msg) })
	}
}

var products = []struct {
	name, extension string
	empty           func(*testing.T) database
	// format is the latest version, and subscribes the first that has subscriptions.
	format, subscribes int

	// states are in both fixtures, and inserted in the outbox's at least.
	states, inserted string
}{
	{"postgres", ".sql", newPostgres, 2, 2, "abandoned parked published ready shelved waiting", "new"},
	{"mysql", ".sql", newMySQL, 1, 1, "abandoned doubted published ready waiting", "ready"}, // It sets aside only a crowd.
	{"mongodb", ".jsonl", newMongoDB, 2, 2, "abandoned parked published ready shelved waiting", "pending"},
	{"sqlite", ".sql", newSQLite, 2, 2, "abandoned claimed isolated parked published ready shelved waiting", "new"},
}

func TestEveryStoredFormatOpensWhole(t *testing.T) {
	t.Parallel()
	for _, product := range products {
		for version := 1; version <= product.format; version++ {
			for _, kind := range []string{outbox, inbox} {
				file := filepath.Join("testdata", fmt.Sprint("format-", version), product.name+"-"+kind+product.extension)
				t.Run(fmt.Sprint(product.name, "/", version, "/", kind), func(t *testing.T) {
					t.Parallel()
					if version == product.format {
						recordIfMissing(t, file, product.empty, kind, func(source database) { play(t, source, kind) })
					}
					db := product.empty(t)
					db.load(read(t, file))
					assert.Subset(t, db.states(kind), strings.Fields(product.states))
					if kind == outbox {
						assert.Contains(t, db.states(kind), product.inserted)
					}
					assertOpensWhole(t, db, product.empty(t), kind)
				})
			}
		}
	}
}

// recordIfMissing never replaces a fixture, whatever the mode.
func recordIfMissing(t *testing.T, file string, empty func(*testing.T) database, kind string, fill func(database)) {
	if _, err := os.Stat(file); err == nil || recordMode() == "" {
		return
	}
	source := empty(t)
	fill(source)
	require.NoError(t, os.MkdirAll(filepath.Dir(file), 0o755))
	require.NoError(t, os.WriteFile(file, []byte(backdate(source.dump(kind), time.Now())), 0o644))
}

func assertOpensWhole(t *testing.T, db, fresh database, kind string) {
	b := db.open(kind, century)
	require.NoError(t, b.Migrate(t.Context()))
	require.NoError(t, b.Check(t.Context()))
	require.NoError(t, fresh.open(kind, century).Migrate(t.Context()))
	assert.Equal(t, db.schema(), fresh.schema(), schemaDiffers)
	assertHoldsScene(t, b, kind)
	assertDrains(t, b)
}

func TestReleasedFixturesAreUnchanged(t *testing.T) {
	t.Parallel()
	released := os.DirFS(filepath.Join(testkit.ReleaseSource(t), "internal/compat"))
	files, err := fs.Glob(released, "testdata/format-*/*")
	require.NoError(t, err)
	require.NotEmpty(t, files)
	for _, file := range files {
		want, err := fs.ReadFile(released, file)
		require.NoError(t, err)
		assert.Equal(t, string(want), read(t, file), file)
	}
}

var moment = regexp.MustCompile(`\b\d{4}-\d\d-\d\d \d\d:\d\d:\d\d|\b\d{10}(\d{3})?\b`)

// backdate moves a dump's times, as text, seconds or milliseconds, from now to recordedAt.
func backdate(dump string, now time.Time) string {
	shift := recordedAt.Sub(now).Truncate(time.Second)
	move := func(at time.Time) time.Time {
		if at.Sub(now).Abs() < time.Hour || at.Sub(now.Add(century)).Abs() < time.Hour {
			return at.Add(shift)
		}
		return at
	}
	return moment.ReplaceAllStringFunc(dump, func(text string) string {
		if at, err := time.Parse(time.DateTime, text); err == nil {
			return move(at).Format(time.DateTime)
		}
		n, _ := strconv.ParseInt(text, 10, 64)
		if len(text) == 10 {
			return strconv.FormatInt(move(time.Unix(n, 0)).Unix(), 10)
		}
		return strconv.FormatInt(move(time.UnixMilli(n)).UnixMilli(), 10)
	})
}

// plain removes the differences that mean nothing, and the seconds that recording took.
func plain(r evtoutbox.Record) evtoutbox.Record {
	for _, at := range []*time.Time{&r.CreatedAt, &r.RetryAt, &r.PublishedAt, &r.ExpiresAt} {
		*at = at.UTC().Round(time.Hour)
	}
	r.DeliverAfter, r.Payload = r.DeliverAfter.UTC(), append([]byte{}, r.Payload...)
	if len(r.Headers) == 0 {
		r.Headers = nil
	}
	return r
}

func assertHoldsScene(t *testing.T, b box, kind string) {
	page, err := adminOf(t, b).List(t.Context(), evtoutbox.ListRequest{Limit: 1000})
	require.NoError(t, err)
	var ids []string
	for _, r := range page.Records {
		ids = append(ids, r.ID)
	}
	stored, err := b.Lookup(t.Context(), ids...)
	require.NoError(t, err)
	want := scene()
	require.GreaterOrEqual(t, len(stored), len(want))
	for i := range want {
		assert.Equal(t, plain(want[i]), plain(stored[i]))
	}
	paused, err := adminOf(t, b).PausedTopics(t.Context())
	require.NoError(t, err)
	assert.Equal(t, []string{pausedTopic}, paused)

	rest := stored[len(want):]
	if kind == outbox {
		assert.Empty(t, rest)
		return
	}
	require.Len(t, rest, 2)
	assert.Regexp(t, "^set-aside-", rest[0].ID)
	assert.Equal(t, []any{evtoutbox.StatusAbandoned, evtoutbox.ReasonInvalid, conflicting.Payload}, []any{rest[0].Status, rest[0].Reason, rest[0].Payload})
	assert.Equal(t, []any{"seen", evtoutbox.SeenTopic, evtoutbox.StatusPublished}, []any{rest[1].ID, rest[1].Topic, rest[1].Status})
	for id, want := range map[string]bool{"seen": true, "retained": true, "unseen": false} {
		seenBefore, err := b.markSeen(id)
		require.NoError(t, err)
		assert.Equal(t, want, seenBefore, id)
	}
}

// assertDrains delivers what is free to go, and then what an operator frees.
func assertDrains(t *testing.T, b box) {
	late := evtoutbox.Message{ID: "late", Topic: "orders", Key: "held", Payload: []byte("written after the restore")}
	require.NoError(t, b.put(late))
	require.NoError(t, b.put(inScene("retained").Message), "a duplicate, which must not be delivered")

	var free, freed []evtoutbox.Message
	for _, r := range scene() {
		switch {
		case r.Status == evtoutbox.StatusPublished || r.Status == evtoutbox.StatusScheduled || r.ID == "skipped":
		case r.Topic == pausedTopic || r.Ordered() && (r.Key == "held" || r.Key == "retry"):
			freed = append(freed, r.Message)
		default:
			free = append(free, r.Message)
		}
	}
	var suspects sync.Map
	drain := func(want []evtoutbox.Message) {
		var got outboxtest.Transport
		transport := evtoutbox.Transport(&got)
		if b.handler != nil {
			transport = b.handler(got.Publish)
		}
		relay, err := evtoutbox.NewRelay(b.store, transport, evtoutbox.Config{Logger: quiet, Hooks: evtoutbox.Hooks{
			OnSuspect: func(_ context.Context, msg evtoutbox.ClaimedMessage) { suspects.Store(msg.ID, nil) },
		}})
		require.NoError(t, err)
		outboxtest.Drain(t, relay)
		outboxtest.AssertMessages(t, got.Published(), want...)
	}

	drain(free)
	_, isolated := suspects.Load("suspect")
	assert.True(t, isolated, "the suspect was run with others")
	expired, err := b.Lookup(t.Context(), "expired")
	require.NoError(t, err)
	assert.Empty(t, expired)

	repair(t.Context(), t, b, evtoutbox.ActionRetry, "abandoned", "retrying")
	require.NoError(t, adminOf(t, b).Resume(t.Context(), pausedTopic))
	drain(slices.Concat(freed, []evtoutbox.Message{late}))
}
