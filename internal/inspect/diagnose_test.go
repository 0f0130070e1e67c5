package inspect_test

import (
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/inspect"
)

type (
	config = evtoutbox.Config
	route  = evtoutbox.Route
)

var (
	errDown     = evtoutbox.Unavailable(errors.New("connection refused"))
	errTooLarge = evtoutbox.Permanent(errors.New("too large"))
)

func TestDestinationDownIsReportedOnceForAllRelaysAndTopics(t *testing.T) {
	for _, err := range []error{errDown, errors.New("401 Unauthorized")} {
		inBubble(t, func(t *testing.T, r *rig) {
			for range 3 {
				r.run(accepts, config{Routes: []route{{Topic: "orders*", Transport: answers(err)}}})
			}
			began := time.Now()
			for n := range 30 {
				r.enqueue(2, evtoutbox.Message{Topic: fmt.Sprint("orders.", n%5), Key: fmt.Sprint(n)})
			}
			r.enqueue(5, mail)
			pass(45 * time.Second)
			f := r.finds("critical destination-down")
			assert.Contains(t, f.Summary, err.Error())
			assert.Equal(t, 60, f.Waiting)
			assert.WithinDuration(t, began, f.Since, 5*time.Second)
			assert.Equal(t, "check; retry --status retrying", commands(f))
			assert.Equal(t, inspect.DestinationDown, r.why("", "m2").Cause)
		})
	}
}

func TestNoRoute(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.run(nil, config{Name: "old", Routes: []route{{Topic: "orders", Transport: accepts}}, Backoff: evtoutbox.Exponential(time.Hour, time.Hour, 5)})
		r.enqueue(4, mail)
		pass(time.Minute)
		f := r.finds("critical no-route")
		assert.Equal(t, "mail", f.Topic)
		assert.Equal(t, "retry --topic mail", commands(f))
		assert.Equal(t, inspect.NoRoute, r.why("", "m1").Cause)

		r.run(accepts, config{Name: "new"})
		assert.Equal(t, `Only some relays have a route for the topic "mail": it fails at the relay "old".`, r.finds("warning no-route").Summary)
	})
	inBubble(t, func(_ *testing.T, r *rig) {
		r.run(nil, config{Routes: []route{{Topic: "orders", Transport: accepts}}, Backoff: evtoutbox.Exponential(time.Second, time.Second, 1)})
		r.enqueue(4, mail)
		pass(time.Minute)
		r.finds("critical no-route") // They are abandoned, as its symptom.
	})
}

func TestPaused(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.run(accepts, config{})
		require.NoError(t, r.admin.PausePattern(t.Context(), "ord*"))
		r.finds("note paused")
		r.enqueue(2, ofAda)
		r.enqueue(1, evtoutbox.Message{Topic: "mail", Key: "ada"})
		pass(time.Minute)
		assert.Equal(t, "resume --exact-topic 'pattern:ord*'", commands(r.finds("warning paused")))
		assert.Equal(t, inspect.Paused, r.why("", "m2").Cause)
		behind := r.why("", "m3")
		assert.Equal(t, inspect.KeyBlocked, behind.Cause)
		assert.Contains(t, commands(behind), "resume")
	})
}

func TestAbandonedAndBlocked(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.run(refuses("m1", errTooLarge, 0), config{})
		r.enqueue(1, ofAda)
		pass(time.Second)
		r.finds("critical abandoned")
		r.enqueue(2, ofAda)
		pass(time.Minute)
		f := r.finds("critical blocked-key")
		assert.Equal(t, `The key "ada" is blocked behind the message "m1", which was abandoned (permanent): too large.`, f.Summary)
		assert.Equal(t, 2, f.Waiting)
		assert.Equal(t, "retry m1; discard m1", commands(f))
		assert.Equal(t, f.Summary, r.why("", "m3").Summary)
		assert.Equal(t, inspect.Abandoned, r.why("", "m1").Cause)
	})
}

func TestOneFailingMessageIsNoOutage(t *testing.T) {
	for want, msg := range map[string]evtoutbox.Message{"warning retrying": order, "warning blocked-key": ofAda} {
		inBubble(t, func(t *testing.T, r *rig) {
			r.run(refuses("m2", errors.New("500"), 0), config{})
			r.enqueue(4, msg)
			pass(5 * time.Second)
			r.finds()
			pass(time.Minute)
			assert.Equal(t, "m2", r.finds(want).ID)
			assert.Equal(t, inspect.Retrying, r.why("", "m2").Cause)
		})
	}
}

func TestABlockedKeyHidesNoOtherCause(t *testing.T) {
	inBubble(t, func(_ *testing.T, r *rig) {
		r.run(refuses("m1", errTooLarge, time.Second), config{Concurrency: 1})
		r.enqueue(3, ofAda)
		r.enqueue(500, order)
		pass(time.Minute)
		r.finds("critical blocked-key", "warning behind")
	})
}

func TestManyBlockedKeysOrTopicsHideNoStalledTopic(t *testing.T) {
	for _, blocked := range []func(n int) evtoutbox.Message{
		func(n int) evtoutbox.Message { return evtoutbox.Message{Topic: "orders", Key: fmt.Sprint(n)} },
		func(n int) evtoutbox.Message { return evtoutbox.Message{Topic: fmt.Sprint("orders.", n), Key: "ada"} },
	} {
		inBubble(t, func(t *testing.T, r *rig) {
			r.run(refuses("", nil, time.Second), config{Routes: []route{{Topic: "orders*", Transport: answers(errTooLarge)}}})
			for n := range 20 {
				r.enqueue(2, blocked(n))
			}
			pass(time.Minute)
			r.finds("critical blocked-key")
			r.enqueue(500, evtoutbox.Message{Topic: "mail", Key: "bob"})
			pass(time.Minute)
			r.finds("critical blocked-key", "warning behind")
			found, err := inspect.Diagnose(t.Context(), r.admin, r.options)
			require.NoError(t, err)
			assert.Equal(t, "mail", found.Findings[1].Topic)
		})
	}
}

func TestAThousandLargerTopicsHideNoSmallOne(t *testing.T) {
	inBubble(t, func(_ *testing.T, r *rig) {
		r.run(answers(errTooLarge), config{})
		for n := range evtoutbox.MaxPerRequest {
			r.enqueue(2, evtoutbox.Message{Topic: fmt.Sprint("reminders.", n), DeliverAfter: time.Now().Add(time.Hour)})
		}
		r.finds()
		r.enqueue(1, order)
		pass(time.Minute)
		r.finds("critical abandoned")
	})
}

func TestRateLimited(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		for range 2 {
			r.run(accepts, config{Rate: 2})
		}
		r.enqueue(10, order)
		pass(time.Minute)
		r.finds()
		r.enqueue(600, order)
		pass(time.Minute)
		assert.Regexp(t, `limit of 2/s on the route "\*" holds back the topic "orders". What waits now takes about [34]m`, r.finds("warning rate-limited").Summary)
		assert.Equal(t, inspect.RateLimited, r.why("", "m600").Cause)
	})
}

func TestBehindGivesTheFleetsRate(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		for range 2 {
			r.run(refuses("", nil, 200*time.Millisecond), config{Concurrency: 1})
		}
		r.enqueue(1200, order)
		pass(25 * time.Second)
		r.finds()
		assert.Equal(t, inspect.Queued, r.why("", "m1200").Cause)
		pass(35 * time.Second)
		assert.Regexp(t, `the relays send (10|9\.\d+|10\.\d)/s, at which what waits now takes about (1m|5)\ds`, r.finds("warning behind").Summary)
		assert.Equal(t, inspect.Behind, r.why("", "m1200").Cause)
	})
}

func TestSuspect(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.enqueue(1, order)
		for range 2 {
			_, err := r.Claim(t.Context(), evtoutbox.ClaimRequest{Limit: 1, Lease: 10 * time.Second})
			require.NoError(t, err)
			pass(11 * time.Second)
			_, err = r.RecoverStuck(t.Context())
			require.NoError(t, err)
		}
		r.report(evtoutbox.RelayRecord{ID: "a"})
		assert.Contains(t, r.finds("warning suspect").Summary, "2 relays died")
		assert.Equal(t, inspect.Suspect, r.why("", "m1").Cause)
	})
}

func TestSubscriptions(t *testing.T) {
	broker := map[string]route{"broker": {Topic: "orders", Transport: accepts}}
	inBubble(t, func(t *testing.T, r *rig) {
		require.NoError(t, r.admin.Subscribe(t.Context(), evtoutbox.Subscription{Name: "partner", Topic: "orders"}))
		r.run(nil, config{Subscriptions: broker, NoCopying: true})
		r.enqueue(3, order)
		pass(time.Minute)
		r.finds("critical not-copied")

		r.run(nil, config{Subscriptions: broker})
		pass(5 * time.Second)
		assert.Equal(t, "partner", r.finds("critical unserved").Subscription)
		assert.Equal(t, inspect.Unserved, r.why("partner", "m1").Cause)

		r.run(nil, config{Subscriptions: map[string]route{"partner": {Topic: "orders", Transport: answers(errDown)}}})
		pass(20 * time.Second)
		assert.Equal(t, "check; retry --subscription partner --status retrying --topic orders", commands(r.finds("critical destination-down")))
		others, err := inspect.Diagnose(t.Context(), r.admin, inspect.Options{Subscription: "broker"})
		require.NoError(t, err)
		assert.Empty(t, others.Findings)
	})
	inBubble(t, func(t *testing.T, r *rig) {
		r.run(nil, config{Subscriptions: broker})
		require.NoError(t, r.admin.Pause(t.Context(), "orders"))
		r.enqueue(1, order)
		r.enqueue(1, mail)
		pass(time.Minute)
		assert.Equal(t, `No subscription matches the topic "mail".`, r.finds("critical no-route", "warning paused").Summary)
	})
}

func TestTheCostIsBoundedWhateverIsStuck(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.run(answers(errTooLarge), config{})
		for n := range 1000 {
			r.enqueue(3, evtoutbox.Message{Topic: fmt.Sprint("topic", n%100), Key: fmt.Sprint(n)})
		}
		pass(time.Minute)
		r.reads = 0
		f := r.finds("critical blocked-key")
		assert.Contains(t, f.Summary, "In all, 1000 messages are abandoned.")
		assert.True(t, f.AtLeast)
		assert.Less(t, r.reads, 50)
	})
}

func TestWorstComesFirst(t *testing.T) {
	of := func(level inspect.Level, cause inspect.Cause, oldest time.Duration) inspect.Diagnosis {
		return inspect.Diagnosis{Findings: []inspect.Finding{{Level: level, Cause: cause, Oldest: oldest}}}
	}
	want := []inspect.Diagnosis{
		of(inspect.Critical, inspect.NoRelay, 1), of(inspect.Critical, inspect.KeyBlocked, 9), of(inspect.Critical, inspect.KeyBlocked, 2),
		of(inspect.Warning, inspect.NoRelay, 0), of(inspect.Note, inspect.Paused, 0), {},
	}
	got := slices.Clone(want)
	slices.Reverse(got)
	slices.SortFunc(got, inspect.CompareDiagnoses)
	assert.Equal(t, want, got)
}

func TestAnyTextSurvivesTheShell(t *testing.T) {
	assert.Equal(t, "evtoutbox discard --id -a", inspect.Command{Name: "discard", Args: []string{"-a"}}.Shell())
	for _, text := range []string{"plain", "", "it's $(false) `x` *", "-\x1b[2J%s\\n'\u202eé", "two\nlines"} {
		line := inspect.Command{Name: "show", Args: []string{text}}.Shell("--table", inspect.ShellWord("a b"))
		assert.Equal(t, evtoutbox.CleanErrorText(line), line)
		printed, err := exec.CommandContext(t.Context(), "sh", "-c", `evtoutbox() { for last; do :; done; printf '%s|%s' "$3" "$last"; }; `+line).Output()
		require.NoError(t, err)
		assert.Equal(t, "a b|"+text, string(printed))
	}
}
