package bundled_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/evtoutbox/outboxtest"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
	"github.com/evtoutbox/outbox/relaycmd/internal/cli"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
)

// The destinations' variables are not set, since no command here may need them.
const twoSubscriptions = `
subscriptions:
  broker: {topic: "*", transport: "${BROKER}"}
  partner: {topic: "orders*", transport: "${PARTNER}"}
`

// fanOut is an outbox with the subscriptions broker and partner.
type fanOut struct {
	t     *testing.T
	store string
	do    func(code int, args ...string) string

	mu   sync.Mutex
	sent map[string][]string
}

func newFanOut(t *testing.T, store string, lines ...string) *fanOut {
	f := &fanOut{t: t, store: store, do: on(t, store)}
	f.do(0, "migrate", "--config", fileOf(t, twoSubscriptions))
	f.enqueue(lines...)
	return f
}

func (f *fanOut) enqueue(lines ...string) {
	piped(f.t, strings.Join(lines, "\n"), 0, "enqueue", "--store", f.store)
}

func (f *fanOut) open(retention time.Duration) evtoutbox.Store {
	store, err := newConnector().OpenStore(connect.StoreSettings{Address: at(f.store), Retention: retention}, connect.Tune)
	require.NoError(f.t, err)
	f.t.Cleanup(store.Close)
	return store.Outbox
}

// deliver sends all that can go, and returns the IDs that each subscription got. One that has an error fails with it.
func (f *fanOut) deliver(retention time.Duration, failures map[string]error) map[string][]string {
	f.sent = map[string][]string{}
	transport := evtoutbox.TransportFunc(func(_ context.Context, msg evtoutbox.ClaimedMessage) error {
		f.mu.Lock()
		defer f.mu.Unlock()
		if failures[msg.Subscription] == nil {
			f.sent[msg.Subscription] = append(f.sent[msg.Subscription], msg.ID)
		}
		return failures[msg.Subscription]
	})
	relay, err := evtoutbox.NewRelay(f.open(retention), nil, evtoutbox.Config{
		Subscriptions: map[string]evtoutbox.Route{"broker": {Topic: "*", Transport: transport}, "partner": {Topic: "orders*", Transport: transport}},
		Logger:        slog.New(slog.DiscardHandler), Backoff: func(int) (time.Duration, bool) { return time.Hour, true },
	})
	require.NoError(f.t, err)
	outboxtest.Drain(f.t, relay)
	return f.sent
}

// listed returns "SUBSCRIPTION/ID" for each line of list.
func (f *fanOut) listed(args ...string) (found []string) {
	for line := range strings.Lines(f.do(0, append([]string{"list", "--json"}, args...)...)) {
		record := decode[struct{ Subscription, ID string }](f.t, line)
		found = append(found, record.Subscription+"/"+record.ID)
	}
	return found
}

// paste runs the printed command that begins with the words, with no variable set.
func paste(t *testing.T, printed, words string, more ...string) string {
	t.Helper()
	match := regexp.MustCompile("`evtoutbox (" + words + "[^`]*)`").FindStringSubmatch(printed)
	require.NotNil(t, match, printed)
	args := regexp.MustCompile(`'[^']*'|\S+`).FindAllString(match[1], -1)
	for i := range args {
		args[i] = strings.Trim(args[i], "'")
	}
	return run(t, 0, append(args, more...)...).stdout.String()
}

func orderLine(id string) string {
	return fmt.Sprintf(`{"id":%q,"topic":"orders","key":"ada","payload":"private %[1]s"}`, id)
}

var (
	errRefused     = evtoutbox.Permanent(errors.New(refusalText))
	partnerRefuses = map[string]error{"partner": errRefused}
)

func TestAStuckSubscriptionIsFoundAndRepaired(t *testing.T) {
	t.Parallel()
	eachStore(t, func(t *testing.T, store string) {
		f := newFanOut(t, store, orderLine("a1"), orderLine("a2"))
		do := f.do
		require.Equal(t, map[string][]string{"broker": {"a1", "a2"}}, f.deliver(0, partnerRefuses))

		report := do(0, "status")
		assert.Regexp(t, `SUBSCRIPTION.*GETS\npartner +0 +1 +0 +0 +0 +1 .* orders\*\n\(outbox\) +0 +0 +0 +0 +0 +0 +none\nbroker `, report)
		assert.Regexp(t, `\npartner +ada +1 +a1 +abandoned +`+refusalText, strings.ReplaceAll(report, "permanent failure: ", ""))
		assert.Contains(t, do(1, "status", "--max-abandoned", "0"), "1 message abandoned (1 for partner)")
		assert.Contains(t, do(1, "status", "--json", "--max-age", "0s"), " for partner, and --max-age")
		do(0, "status", "--max-abandoned", "0", "--max-age", "0s", "--subscription", "broker")
		type counts struct {
			Name               string
			Pending, Abandoned int
		}
		whole := decode[struct {
			counts

			Outbox        counts
			Subscriptions []counts
			Blocked       []struct{ Subscription, Key string } `json:"blocked_keys"`
		}](t, do(0, "status", "--json", "--details"))
		assert.Equal(t, counts{"", 1, 1}, whole.counts)
		assert.Zero(t, whole.Outbox)
		assert.Equal(t, []counts{{"partner", 1, 1}, {"broker", 0, 0}}, whole.Subscriptions)
		assert.Equal(t, []struct{ Subscription, Key string }{{"partner", "ada"}}, whole.Blocked)

		assert.Equal(t, []string{"partner/a1", "partner/a2"}, f.listed())
		assert.Empty(t, f.listed("--subscription", "broker"))
		assert.Contains(t, do(0, "list", "--json", "--payloads", "a2"), `"payload":"private a2"`)
		assert.Regexp(t, `copy for broker +not stored.*\ncopy for partner +pending\n +why it waits +blocked-key: (?s:.*)\n +waits behind +a1`, do(0, "show", "a2"))
		assert.Contains(t, do(0, "show", "a1", "--json"), `"copied":true,"copies":[{"id":"a1"`)

		// The ID is used again, so its second copy has a suffix.
		f.enqueue(orderLine("a1"))
		f.deliver(0, partnerRefuses)
		assert.Equal(t, []string{"partner/a1", "partner/a1"}, f.listed("a1"))
		assert.Contains(t, do(2, "discard", "a1", "--yes"), "a1 is abandoned for partner and pending for partner, so nothing was deleted")
		assert.Contains(t, do(1, "retry", "a2"), "a2: for partner, it is pending")
		assert.Contains(t, do(1, "retry", "a1", "--subscription", "broker"), "broker has no copy with this ID")
		assert.Equal(t, "Would retry 1 message (1 for partner).\n", do(0, "retry", "--all", "--dry-run"))
		assert.JSONEq(t, `{"action":"retry","dry_run":false,"changed":1,"unchanged":[],"subscriptions":{"partner":1}}`, do(0, "retry", "a1", "--json"))
		assert.Equal(t, map[string][]string{"partner": {"a1", "a2", "a1"}}, f.deliver(0, nil))
	})
}

func TestASubscriptionIsNamedExactly(t *testing.T) {
	t.Parallel()
	f, plain := newFanOut(t, sqliteURL(t), orderLine("a1")), on(t, outboxWith(t, "x"))
	for _, line := range []string{"status", "status --watch", "list", "retry --all", "discard --all", "cancel --all", "replay --all", "pause orders", "resume --all", "purge"} {
		args := append(strings.Fields(line), "--subscription")
		assert.Contains(t, f.do(2, append(args, "partnr")...), "did you mean partner?", line)
		assert.Contains(t, f.do(2, append(args, "")...), "--subscription is empty", line)
		assert.Contains(t, plain(2, append(args, "partner")...), "has no subscriptions", line)
	}
}

func TestListPagesThroughEveryTable(t *testing.T) {
	t.Parallel()
	f := newFanOut(t, sqliteURL(t), orderLine("a1"), orderLine("a2"))
	f.deliver(0, map[string]error{"broker": errRefused, "partner": errRefused})
	f.enqueue(orderLine("a3"))
	want := []string{"/a3", "broker/a1", "broker/a2", "partner/a1", "partner/a2"}
	for limit := 1; limit <= len(want); limit++ {
		var got []string
		for args := []string{"--limit", fmt.Sprint(limit)}; ; {
			page := f.listed(args...)
			require.NotEmpty(t, page)
			got = append(got, page...)
			more := regexp.MustCompile(`--after '?([^',]+)`).FindStringSubmatch(run(t, 0, append([]string{"list", "--store", f.store}, args...)...).stderr.String())
			if more == nil {
				break
			}
			args = append(args[:2], "--after", more[1])
		}
		assert.Equal(t, want, got, "%d at a time", limit)
	}
}

func TestDiscardKeepsToTheCopiesThatItCounted(t *testing.T) {
	t.Parallel()
	f := newFanOut(t, sqliteURL(t), orderLine("a1"), orderLine("a2"))
	f.deliver(0, map[string]error{"broker": errors.New("try later"), "partner": errRefused})
	assert.Contains(t, f.do(2, "discard", "a1", "--yes"), "a1 is retrying for broker and abandoned for partner")
	assert.Equal(t, "Would discard 2 messages (1 for broker, 1 for partner).\n", f.do(0, "discard", "a1", "--status", "abandoned,retrying", "--dry-run"))

	keys, keyboard := io.Pipe()
	t.Cleanup(func() { _ = keyboard.Close() })
	asking := startIn(t, cli.Process{Stdin: keys, StdinIsTerminal: true}, "discard", "--all", "--store", f.store)
	asking.prints("Delete 1 undelivered message (1 for partner)")
	f.do(0, "retry", "a1", "--subscription", "broker")
	f.deliver(0, map[string]error{"broker": errRefused})
	fmt.Fprintln(keyboard, "y")
	asking.exits(0)
	assert.Equal(t, []string{"broker/a1", "broker/a2", "partner/a2"}, f.listed())
}

func TestAReplayReachesEachSubscriptionOnce(t *testing.T) {
	t.Parallel()
	f := newFanOut(t, sqliteURL(t), orderLine("a1"))
	// Without retention, the copier leaves only the copies of a1.
	copier, err := evtoutbox.NewCopier(f.open(0), evtoutbox.Config{Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	outboxtest.Drain(t, copier)
	f.enqueue(orderLine("a2"))
	both := map[string][]string{"broker": {"a1", "a2"}, "partner": {"a1", "a2"}}
	require.Equal(t, both, f.deliver(time.Hour, nil))

	for _, args := range [][]string{{"replay", "--all"}, {"replay", "a2", "a1"}} {
		assert.Contains(t, f.do(0, args...), "Replayed 3 messages (1 in the outbox, 1 for broker, 1 for partner).")
		assert.Contains(t, f.do(0, "replay", "--all"), "Replayed 0 messages.", "they have not gone yet")
		assert.Equal(t, both, f.deliver(time.Hour, nil))
	}
	assert.Len(t, f.listed("a2", "--subscription", "partner"), 3)
	f.do(0, "replay", "--key", "ada", "--subscription", "partner")
	assert.Contains(t, f.do(1, "replay", "a2", "--subscription", "partner"), "it is pending")
	assert.Equal(t, map[string][]string{"partner": {"a1", "a2"}}, f.deliver(time.Hour, nil))
}

func TestPausesAndPurgesKnowSubscriptions(t *testing.T) {
	t.Parallel()
	f := newFanOut(t, sqliteURL(t), orderLine("a1"))
	assert.Equal(t, "Paused orders for partner.\n", f.do(0, "pause", "orders", "--subscription", "partner"))
	assert.Equal(t, map[string][]string{"broker": {"a1"}}, f.deliver(0, nil))
	assert.Contains(t, f.do(0, "status"), "Paused topics for partner: orders\n")
	assert.Contains(t, paste(t, run(t, 0, "show", "a1", "--store", f.store).stdout.String(), "resume"), "Resumed orders for partner.")

	everywhere := run(t, 0, "pause", "orders", "--store", f.store)
	assert.Empty(t, everywhere.stderr.String(), "the topic is known from a copy")
	assert.Empty(t, f.deliver(0, nil))
	assert.Contains(t, run(t, 0, "resume", "orders", "--subscription", "broker", "--store", f.store).stderr.String(), "still paused in the outbox")
	f.do(0, "pause", "bills", "--subscription", "broker")
	assert.Equal(t, "Resumed bills.\nResumed orders.\nNo topic is paused.\n", f.do(0, "resume", "--all"))

	assert.Equal(t, map[string][]string{"partner": {"a1"}}, f.deliver(time.Hour, nil))
	must(openSQLite(t, f.store).ExecContext(t.Context(), "UPDATE outbox_to_partner SET expires_at = 1"))
	assert.Equal(t, "Would purge 1 expired message (1 for partner).\n", f.do(0, "purge", "--dry-run"))
	assert.Equal(t, "Purged 0 expired messages.\n", f.do(0, "purge", "--subscription", "broker"))
	assert.Equal(t, "Purged 1 expired message (1 for partner).\n", f.do(0, "purge"))
}

func TestMigrateStoresSubscriptionsAndUnsubscribeRemovesThem(t *testing.T) {
	t.Parallel()
	store := sqliteURL(t)
	file := fileOf(t, "store: "+store+twoSubscriptions)
	assert.Contains(t, run(t, 0, "migrate", "--config", file).stdout.String(), "Added the subscription broker, for \"*\".\nAdded the subscription partner")
	assert.Contains(t, run(t, 0, "migrate", "--config", file).stdout.String(), "The subscription partner is up to date.")
	f := newFanOut(t, store, orderLine("a1"))
	f.deliver(0, partnerRefuses)
	assert.Contains(t, run(t, 0, "unsubscribe", "broker", "--config", file, "--dry-run").stderr.String(), "The file still has broker")

	require.NoError(t, os.WriteFile(file, []byte("store: "+store+"\nsubscriptions: {broker: {topic: 'orders*'}}"), 0o600))
	changed := run(t, 0, "migrate", "--config", file).stdout.String()
	assert.Contains(t, changed, `Changed the subscription broker from "*" to "orders*".`)
	assert.Contains(t, changed, "partner is not in the file, and still gets copies. To remove it, run `evtoutbox unsubscribe --config "+file+" partner`")

	refused := run(t, 1, "unsubscribe", "--config", file, "partner", "--yes").stderr.String()
	assert.Contains(t, refused, "partner has 1 undelivered message, and was not removed")
	assert.Contains(t, f.do(2, "unsubscribe", "partner", "--discard"), "no terminal to ask on")
	assert.Contains(t, f.do(2, "unsubscribe", "partnr"), "did you mean partner?")
	assert.Contains(t, paste(t, refused, "unsubscribe", "--dry-run"), "Would remove")
	assert.Equal(t, []string{"partner/a1"}, f.listed())
	assert.Equal(t, "Removed the subscription partner, with 1 undelivered message.\n", paste(t, refused, "unsubscribe", "--yes"))
	assert.JSONEq(t, `{"subscription":"broker","dry_run":false,"discarded":0}`, f.do(0, "unsubscribe", "broker", "--json"))
	assert.NotContains(t, f.do(0, "status"), "SUBSCRIPTION")
}

func TestMigrateNamesTheCopiesThatANarrowerTopicStrands(t *testing.T) {
	t.Parallel()
	store := "sqlite:" + filepath.Join(t.TempDir(), "app.db")
	f := newFanOut(t, store, `{"id":"n1","topic":"news","key":"ada","payload":"x"}`, orderLine("a1"))
	f.deliver(0, map[string]error{"broker": errRefused})
	narrower := fileOf(t, "store: "+store+strings.Replace(twoSubscriptions, `"*"`, `"orders"`, 1))

	report := run(t, 0, "migrate", "--config", narrower).stdout.String()
	assert.Contains(t, report, "1 undelivered message on news.")
	paste(t, report, "discard", "--yes")
	assert.Equal(t, []string{"broker/a1"}, f.listed())
}

func TestPrintedScriptsStoreTheSubscriptions(t *testing.T) {
	t.Parallel()
	store, file := sqliteURL(t), fileOf(t, twoSubscriptions)
	must(openSQLite(t, store).ExecContext(t.Context(), on(t, store)(0, "migrate", "--print", "--config", file)))
	assert.Contains(t, on(t, store)(0, "migrate", "--config", file), "The subscription broker is up to date.\nThe subscription partner is up to date.\n")
}

func TestRemediesRepeatNoSecret(t *testing.T) {
	t.Parallel()
	store := pgtest.Database(t)
	f := newFanOut(t, store, orderLine("a1"))
	f.deliver(0, partnerRefuses)
	shown := run(t, 0, "show", "a1", "--store", store).stdout.String()
	assert.Contains(t, shown, `evtoutbox retry --store "${EVTOUTBOX_STORE:?set it to the value of --store}" --subscription partner a1`)
	assert.Contains(t, run(t, 0, "DATABASE_URL="+store, "status", "--store", store).stdout.String(), `evtoutbox retry --store "${DATABASE_URL:?}" --subscription`)
	assert.Contains(t, run(t, 0, "EVTOUTBOX_STORE=sqlite:another.db", "status", "--store", store).stdout.String(), `--store "${THIS_EVTOUTBOX_STORE:?`)
	password, _ := parse(t, store).User.Password()
	assert.NotContains(t, shown+run(t, 0, "status", "--json", "--details", "--store", store).String(), password)
	assert.Contains(t, paste(t, run(t, 0, "show", "a1", "--store-file", fileOf(t, store)).stdout.String(), "retry"), "Retried 1 message")
}

func TestMigrateAndStatusTakeSeveralOutboxes(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	for n := range 9 {
		require.NoError(t, os.WriteFile(filepath.Join(dir, fmt.Sprintf("t%d.db", n)), nil, 0o600))
	}
	file := fileOf(t, fmt.Sprintf("outboxes:\n  broken: {store: 'sqlite:%s/absent/app.db'}\n  shop:\n    store: 'sqlite:%[1]s/t*.db'%s",
		dir, strings.ReplaceAll(twoSubscriptions, "\n", "\n    ")))
	assert.Equal(t, 9, strings.Count(run(t, 0, "status", "--config", file, "--outbox", "shop").stdout.String(), "not set up"))

	migrated := run(t, 1, "migrate", "--config", file)
	assert.Equal(t, 9, strings.Count(migrated.stdout.String(), "Added the subscription partner"))
	assert.Regexp(t, `(?s)outbox broken: .*1 of 10 outboxes were not migrated`, migrated.stderr.String())
	newFanOut(t, "sqlite:"+filepath.Join(dir, "t7.db"), orderLine("a1")).deliver(0, partnerRefuses)

	assert.Regexp(t, `^OUTBOX.*\nbroken +- .*does not exist.*\nshop:t7\S* +0 +0 +0 +0 +0 +1 .*abandoned: .*"partner".*\nshop:t0`, run(t, 1, "status", "--config", file).stdout.String())
	report := run(t, 0, "status", "--config", file, "--outbox", "shop").stdout.String()
	assert.Contains(t, paste(t, report, "status"), refusalText)
	breached := run(t, 1, "status", "--config", file, "--outbox", "shop", "--json", "--max-abandoned", "0")
	assert.Regexp(t, `outbox shop:t7\S*: 1 message abandoned \(1 for partner\)`, breached.stderr.String())
	whole := decode[struct {
		Abandoned int
		Outboxes  []struct{ Name string }
	}](t, breached.stdout.String())
	assert.Equal(t, 1, whole.Abandoned)
	require.Len(t, whole.Outboxes, 9)
	assert.Contains(t, run(t, 2, "retry", "--all", "--config", file, "--outbox", "shop").stderr.String(), "stands for many outboxes")
	assert.Contains(t, run(t, 0, "retry", "--all", "--config", file, "--outbox", whole.Outboxes[0].Name).stdout.String(), "Retried 1 message")

	watching := start(t, "status", "--config", file, "--outbox", "shop", "--watch", "--interval", "10ms")
	watching.prints("shop:t8")
	run(t, 0, "migrate", "--store", "sqlite:"+filepath.Join(dir, "t9.db"))
	watching.prints("shop:t9")
	watching.stop()
}

func TestEraseRemovesAPersonsMessagesAndPrintsNoneOfThem(t *testing.T) {
	t.Parallel()
	eachStore(t, func(t *testing.T, store string) {
		f := newFanOut(t, store, orderLine("a1"), orderLine("a2"), `{"id":"b1","topic":"orders","key":"bob","payload":"1"}`)
		f.deliver(time.Hour, partnerRefuses)
		assert.Contains(t, f.do(2, "erase", "--key", "ada"), "would delete 2 messages and 4 copies for good")
		assert.Contains(t, f.do(0, "erase", "--key", "ada", "--dry-run"), "Would erase 2 messages and 4 copies")
		assert.Len(t, f.listed(), 9)

		erased := run(t, 0, "erase", "--store", store, "--key", "ada", "--key", "eve", "--yes", "--json")
		assert.JSONEq(t, `{"dry_run":false,"messages":2,"copies":4,"in_flight":[],"not_found":["eve"]}`, erased.stdout.String())
		assert.NotContains(t, erased.String(), "private")
		assert.NotContains(t, erased.String(), "ada")
		assert.Equal(t, []string{"/b1", "broker/b1", "partner/b1"}, f.listed())

		// The stored ID of one copy stands for the whole message.
		f.do(0, "replay", "b1")
		f.deliver(time.Hour, nil)
		stored := regexp.MustCompile(`b1~copy-\w+`).FindString(f.do(0, "list"))
		assert.Equal(t, f.do(0, "show", "b1", "--json"), f.do(0, "show", stored, "--json"))
		assert.Contains(t, f.do(0, "erase", stored, "--yes"), "Erased 1 message and 4 copies")
		assert.Empty(t, f.listed())
	})
}

func TestEraseAsksAndReportsWhatWasInFlight(t *testing.T) {
	t.Parallel()
	f := &fanOut{t: t, store: filled(t, sqliteURL(t), orderLine("a1"))}
	do := on(t, f.store)
	for _, args := range [][]string{{}, {"--key", ""}, {""}, {"--key", "ada", "a1"}} {
		do(2, append([]string{"erase", "--yes"}, args...)...)
	}
	answering := func(answer string, code int) string {
		return startIn(t, cli.Process{Stdin: strings.NewReader(answer), StdinIsTerminal: true}, "erase", "a1", "--store", f.store).exits(code).String()
	}
	assert.Contains(t, answering("\n", 1), "nothing was deleted")

	var printed string
	relay, err := evtoutbox.NewRelay(f.open(0), evtoutbox.TransportFunc(func(context.Context, evtoutbox.ClaimedMessage) error {
		printed = answering("y\n", 0)
		return nil
	}), evtoutbox.Config{Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	_, _ = relay.PublishOnce(t.Context()) // It may report the claim as lost.
	assert.Contains(t, printed, "In flight, and may still arrive: a1.")
}

func TestEraseWipesAnInbox(t *testing.T) {
	t.Parallel()
	store := filled(t, sqliteURL(t), orderLine("a1"))
	do := on(t, store)
	do(0, "migrate", "--inbox")
	opened, err := newConnector().OpenStore(connect.StoreSettings{Address: at(store), Inbox: true}, connect.Tune)
	require.NoError(t, err)
	defer opened.Close()
	inbox, _ := evtoutbox.As[evtoutbox.Inbox](opened.Outbox)
	message := evtoutbox.Message{ID: "a1", Topic: "orders", Key: "ada", Payload: []byte("private")}
	must(inbox.Receive(t.Context(), message))

	assert.Contains(t, do(0, "erase", "--table", "inbox", "--key", "ada", "--yes", "--config", fileOf(t, "table: outbox")), `Erased 1 message from "inbox"`)
	must(inbox.Receive(t.Context(), message))
	assert.NotContains(t, do(0, "list", "--table", "inbox", "--json", "--payloads"), "private")
	assert.Contains(t, do(0, "show", "a1"), "private", "the outbox is another table")
}

// TestRunbookSubscriptionAndErasure runs the commands in docs/runbook.md as they are printed there.
func TestRunbookSubscriptionAndErasure(t *testing.T) {
	t.Parallel()
	f := newFanOut(t, sqliteURL(t), `{"id":"a1","topic":"orders.placed","key":"customer-42","payload":"1"}`)
	f.do(0, "migrate", "--inbox")
	f.deliver(time.Hour, partnerRefuses)
	for _, args := range runbookCommands(t, "A subscription is behind") {
		f.do(0, args...)
	}
	assert.Equal(t, map[string][]string{"partner": {"a1"}}, f.deliver(time.Hour, nil))
	for _, args := range runbookCommands(t, "Erasing a person's data") {
		startIn(t, cli.Process{Stdin: strings.NewReader("y\n"), StdinIsTerminal: true}, append(args, "--store", f.store)...).exits(0)
	}
	assert.Empty(t, f.listed())
}
