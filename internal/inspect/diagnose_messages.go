package inspect

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// This file samples a table's messages, to find the causes that the counts and the relays' records do not show.

// These bound the work on one table, whatever its backlog.
const (
	sampleSize = 100
	// The topics that have waited longest are sampled, and then the largest of the others.
	oldestTopics, largestTopics = 8, 4
	// Past maxHeadLookups, each further topic still gets one.
	maxHeadLookups = 12
	// samplingTime limits the search for a topic's first message, which may lie behind millions of others.
	samplingTime = 5 * time.Second
)

// suspectGap is the default of [evtoutbox.Config.SuspectGap].
const suspectGap = 2

// oldest returns the first messages with those statuses, of a topic unless it is empty.
func (t *backlog) oldest(ctx context.Context, topic string, statuses ...evtoutbox.Status) ([]evtoutbox.Record, error) {
	page, err := t.Admin.List(ctx, evtoutbox.ListRequest{Filter: evtoutbox.Filter{Topic: topic, Statuses: statuses}, Limit: sampleSize})
	return page.Records, err
}

func (e *diagnoser) waitOf(r evtoutbox.Record) time.Duration {
	if r.DeliverAfter.After(r.CreatedAt) {
		return max(e.now.Sub(r.DeliverAfter), 0)
	}
	return max(e.now.Sub(r.CreatedAt), 0)
}

// crashesOf counts the attempts that never reported back, and that no later one has cleared.
func crashesOf(r evtoutbox.Record) int {
	if r.Status == evtoutbox.StatusProcessing {
		return r.Attempts.Gap() - r.Cleared - 1
	}
	return r.Attempts.Gap() - r.Cleared
}

// isFailing is false for a retry that is long overdue, since that message is only waiting for a relay.
func (e *diagnoser) isFailing(r evtoutbox.Record) bool {
	return r.Status == evtoutbox.StatusRetrying && e.now.Sub(r.RetryAt) < lateAfter || r.Status == evtoutbox.StatusProcessing && r.LastError != ""
}

// blockers is what holds up the oldest messages of a table's open topics.
type blockers struct {
	holders, suspects, failing []evtoutbox.Record

	// stuck has the topics in which those messages explain every late message that was sampled.
	stuck   map[string]bool
	keys    map[string]bool
	lookups int
}

func (e *diagnoser) findStuckMessages(ctx context.Context, t *backlog) error {
	found := blockers{stuck: map[string]bool{}, keys: map[string]bool{}}
	sampling, cancel := context.WithTimeout(ctx, samplingTime)
	defer cancel()
	held := slices.DeleteFunc(slices.Clone(t.open), func(g evtoutbox.Group) bool { return g.OldestUndelivered < heldAfter })
	slices.SortStableFunc(held[min(len(held), oldestTopics):], func(a, b evtoutbox.Group) int { return Backlog(b.Counts) - Backlog(a.Counts) })
	for i, topic := range held {
		if i >= oldestTopics+largestTopics { // Assume that the rest are like the last one sampled.
			found.stuck[topic.Value] = found.stuck[held[i-1].Value]
		} else if err := e.sample(sampling, t, topic.Value, &found); err != nil && !errors.Is(sampling.Err(), context.DeadlineExceeded) {
			return err
		}
	}
	if err := errors.Join(e.findAbandoned(ctx, t, found.holders), e.findFailing(ctx, t, found.failing)); err != nil {
		return err
	}
	if len(found.suspects) > 0 {
		f := e.suspect(t, found.suspects[0])
		if f.Waiting = len(found.suspects); f.Waiting > 1 {
			f.Summary += fmt.Sprintf(" There are at least %d suspects.", f.Waiting)
		}
		e.add(f)
	}
	e.findRateLimits(t)
	t.open = slices.DeleteFunc(t.open, func(g evtoutbox.Group) bool { return g.OldestUndelivered < lateAfter || found.stuck[g.Value] })
	if topics, waiting := t.take(anyTopic); len(topics) > 0 {
		e.add(e.behind(t, topics, waiting))
	}
	return nil
}

// sample follows each of a topic's oldest messages to the first on its key.
func (e *diagnoser) sample(ctx context.Context, t *backlog, topic string, found *blockers) error {
	records, err := t.oldest(ctx, topic, evtoutbox.StatusPending, evtoutbox.StatusProcessing, evtoutbox.StatusRetrying)
	if err != nil {
		return err
	}
	failing, late, mostLookups := len(found.failing), false, max(maxHeadLookups, found.lookups+1)
	for _, r := range records {
		if e.waitOf(r) < heldAfter || r.Ordered() && found.keys[r.Key] {
			continue
		}
		head := r
		if r.Ordered() && r.Status == evtoutbox.StatusPending {
			if late || found.lookups == mostLookups {
				continue
			}
			found.lookups++
			line, err := listLine(ctx, t.Admin, r.Key, 1)
			if err != nil {
				return err
			} else if len(line.Records) > 0 {
				head = line.Records[0]
			}
		}
		switch {
		case head.Status == evtoutbox.StatusAbandoned:
			found.holders = append(found.holders, head)
		case !t.isOpen(head.Topic): // It waits behind a topic that has its own finding.
		case crashesOf(head) >= suspectGap:
			found.suspects = append(found.suspects, head)
		case e.isFailing(head):
			found.failing = append(found.failing, head)
		default:
			late = late || e.waitOf(r) >= lateAfter
			continue
		}
		found.keys[r.Key] = true
	}
	// If no relay reports, the failures are the likeliest cause of the other late messages too.
	found.stuck[topic] = !late || len(e.active) == 0 && len(found.failing) > failing
	return nil
}

// findAbandoned adds one finding for all abandoned messages. It names the key with the most messages waiting.
func (e *diagnoser) findAbandoned(ctx context.Context, t *backlog, holders []evtoutbox.Record) error {
	total := 0
	for _, g := range t.Topics {
		if !slices.Contains(t.unrouted, g.Value) {
			total += g.ByStatus[evtoutbox.StatusAbandoned]
		}
	}
	if total == 0 {
		return nil
	}
	oldest, err := t.oldest(ctx, "", evtoutbox.StatusAbandoned)
	oldest = slices.DeleteFunc(slices.Concat(holders, oldest), func(r evtoutbox.Record) bool { return slices.Contains(t.unrouted, r.Topic) })
	if err != nil || len(oldest) == 0 {
		return err
	}
	f := e.abandoned(t, oldest[0])
	if err := e.nameBlockedKey(ctx, t, &f, slices.DeleteFunc(oldest, func(r evtoutbox.Record) bool { return !r.HoldsKey })); err != nil {
		return err
	}
	if total > 1 {
		f.Summary += fmt.Sprintf(" In all, %d messages are abandoned.", total)
		f.Remedies = slices.Insert(f.Remedies, 1, t.command("Or, to retry every abandoned message", "retry", "--all"))
	}
	e.add(f)
	return nil
}

func (e *diagnoser) findFailing(ctx context.Context, t *backlog, failing []evtoutbox.Record) error {
	if len(failing) == 0 {
		return nil
	}
	f := e.retrying(t, failing[0])
	_, waiting := t.peek(anyTopic)
	total := max(len(failing), waiting.ByStatus[evtoutbox.StatusRetrying])
	f.Waiting, f.Roughly = total, waiting.Estimated
	if err := e.nameBlockedKey(ctx, t, &f, slices.DeleteFunc(failing, func(r evtoutbox.Record) bool { return !r.Ordered() })); err != nil {
		return err
	}
	if total > 1 {
		f.Summary += fmt.Sprintf(" In all, %d messages are retrying.", total)
		f.Remedies = slices.Insert(f.Remedies, 1, t.command("Or, to retry all of them now", "retry", "--status", "retrying"))
	}
	e.add(f)
	return nil
}

// nameBlockedKey replaces the finding if messages wait behind any of the first few heads.
func (e *diagnoser) nameBlockedKey(ctx context.Context, t *backlog, f *Finding, heads []evtoutbox.Record) error {
	var worst evtoutbox.Record
	var longest, blocked, waiting int
	var oldest time.Duration
	asked, more := map[string]bool{}, false
	for _, head := range heads {
		if asked[head.Key] {
			continue
		} else if len(asked) == maxKeys {
			more = true
			break
		}
		asked[head.Key] = true
		line, err := listLine(ctx, t.Admin, head.Key, 1+maxLineLength)
		if err != nil {
			return err
		}
		if behind := len(line.Records) - 1; behind > 0 && line.Records[0].ID == head.ID {
			blocked, waiting, more, oldest = blocked+1, waiting+behind, more || line.Next != "", max(oldest, e.waitOf(line.Records[1]))
			if behind > longest {
				worst, longest = head, behind
			}
		}
	}
	if blocked > 0 {
		*f = e.blockedKey(t, worst)
		if f.Waiting, f.AtLeast, f.Oldest = waiting, more, oldest; blocked > 1 {
			f.Summary += " Other keys are blocked too."
		}
	}
	return nil
}

func about(t *backlog, r evtoutbox.Record, cause Cause, level Level) Finding {
	return Finding{Cause: cause, Level: level, Subscription: t.Name, Topic: r.Topic, Key: r.Key, ID: r.ID}
}

func (e *diagnoser) abandoned(t *backlog, r evtoutbox.Record) Finding {
	f := about(t, r, Abandoned, Critical)
	f.Summary, f.Since = "The message "+quoted(r.ID)+t.of()+" "+e.stateOf(r), r.CreatedAt
	switch r.Reason {
	case evtoutbox.ReasonPoison:
		f.Advice = "Relays died repeatedly while sending it. Find the cause, such as a memory limit, before you retry it."
	case evtoutbox.ReasonInvalid:
		f.Advice = "It breaks a limit, so it cannot be sent. Fix the producer, enqueue a valid copy, and discard this one."
		if e.inbox {
			f.Advice = "The inbox set it aside, so no handler gets it. Fix the sender, have a valid copy sent, and discard this one."
		}
	default:
		f.Advice = "The relay does not retry it. Fix the cause of the error."
	}
	f.Remedies = []Command{
		t.command("Then, to send it again", "retry").on(r.ID),
		t.command("Or, to delete it for good", "discard").on(r.ID),
	}
	if r.Reason == evtoutbox.ReasonInvalid {
		f.Remedies = []Command{t.command("To delete it for good", "discard").on(r.ID)}
	}
	return f
}

func (e *diagnoser) retrying(t *backlog, r evtoutbox.Record) Finding {
	f := about(t, r, Retrying, Warning)
	f.Summary, f.Oldest = "The message "+quoted(r.ID)+t.of()+" "+e.stateOf(r), e.waitOf(r)
	f.Advice = "Fix the cause of the error. The relay keeps retrying the message until its retries are used up."
	// An ID would be refused if the message were in flight at that moment, or had gone.
	retry := t.command("Then, to try it now", "retry", "--status", "retrying", TopicFlag(r.Topic), r.Topic)
	if r.Key != "" {
		retry = t.command(retry.Purpose, "retry", "--status", "retrying", "--key", r.Key)
	}
	f.Remedies = []Command{retry}
	return f
}

// blockedKey is for a head that is abandoned or failing.
func (e *diagnoser) blockedKey(t *backlog, head evtoutbox.Record) Finding {
	f := e.retrying(t, head)
	if head.Status == evtoutbox.StatusAbandoned {
		f = e.abandoned(t, head)
	}
	f.Cause = KeyBlocked
	f.Summary = "The key " + quoted(head.Key) + t.of() + " is blocked behind the message " + quoted(head.ID) + ", which " + e.stateOf(head)
	return f
}

// stateOf finishes a sentence about a message that is abandoned or failing.
func (e *diagnoser) stateOf(r evtoutbox.Record) string {
	switch wait := r.RetryAt.Sub(e.now); {
	case r.Status == evtoutbox.StatusAbandoned:
		return "was abandoned (" + clip(string(r.Reason), 20) + ")" + because(r.LastError)
	case r.Status == evtoutbox.StatusRetrying && wait > 0:
		return "has failed, and is tried again in " + span(wait) + because(r.LastError)
	}
	return "has failed, and is being tried again" + because(r.LastError)
}

func (e *diagnoser) suspect(t *backlog, r evtoutbox.Record) Finding {
	f := about(t, r, Suspect, Warning)
	f.Oldest = e.waitOf(r)
	f.Summary = fmt.Sprintf("The message %s%s is a suspect: %s died or froze while sending it.", quoted(r.ID), t.of(), count(crashesOf(r), "relay"))
	f.Advice = "The relays now send it alone, and abandon it if they keep dying. Their logs and exit codes say what happened."
	f.Remedies = []Command{{Purpose: "To look at it", Name: "show", Args: []string{r.ID}}}
	return f
}
