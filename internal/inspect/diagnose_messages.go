package inspect

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// This file reads a few of a table's messages, for what neither its counts nor the relays can say.

// These bound the work on one table, whatever its backlog.
const (
	sampleSize = 100
	// The topics that have waited longest are sampled, and then the largest of the others.
	oldestTopics, largestTopics = 8, 4
	// Past maxHeadLookups, each further topic still gets one.
	maxHeadLookups = 12
	// samplingTime is for a topic whose first message lies behind millions of others.
	samplingTime = 5 * time.Second
)

// suspectGap is the default of [evtoutbox.Config.SuspectGap].
const suspectGap = 2

// oldest returns the first messages with those statuses, of a topic unless it is empty.
func (t *backlog) oldest(ctx context.Context, topic string, statuses ...evtoutbox.Status) ([]evtoutbox.Record, error) {
	page, err := t.Admin.List(ctx, evtoutbox.ListRequest{Filter: evtoutbox.Filter{Topic: topic, Statuses: statuses}, Limit: sampleSize})
	return page.Records, err
}

func (e *examiner) waitOf(r evtoutbox.Record) time.Duration {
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

// isFailing is false of a retry that is long overdue, which waits for a relay like any other message.
func (e *examiner) isFailing(r evtoutbox.Record) bool {
	return r.Status == evtoutbox.StatusRetrying && e.now.Sub(r.RetryAt) < lateAfter || r.Status == evtoutbox.StatusProcessing && r.LastError != ""
}

// front is what holds up the oldest messages of a table's open topics.
type front struct {
	holders, suspects, failing []evtoutbox.Record

	// stuck has the topics in which every late message that was seen has one of those to blame.
	stuck   map[string]bool
	keys    map[string]bool
	lookups int
}

func (e *examiner) findStuckMessages(ctx context.Context, t *backlog) error {
	found := front{stuck: map[string]bool{}, keys: map[string]bool{}}
	sampling, cancel := context.WithTimeout(ctx, samplingTime)
	defer cancel()
	held := slices.DeleteFunc(slices.Clone(t.open), func(g evtoutbox.Group) bool { return g.OldestUndelivered < heldAfter })
	slices.SortStableFunc(held[min(len(held), oldestTopics):], func(a, b evtoutbox.Group) int { return Backlog(b.Counts) - Backlog(a.Counts) })
	for i, topic := range held {
		if i >= oldestTopics+largestTopics { // The rest are taken to be like the last.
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
func (e *examiner) sample(ctx context.Context, t *backlog, topic string, found *front) error {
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
	// With no relay's word, failures are the likeliest cause of the rest too.
	found.stuck[topic] = !late || len(e.active) == 0 && len(found.failing) > failing
	return nil
}

// findAbandoned makes one finding of all that are, by the key that has most behind it.
func (e *examiner) findAbandoned(ctx context.Context, t *backlog, holders []evtoutbox.Record) error {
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
		f.Remedies = slices.Insert(f.Remedies, 1, t.command("Or to send all that are abandoned", "retry", "--all"))
	}
	e.add(f)
	return nil
}

func (e *examiner) findFailing(ctx context.Context, t *backlog, failing []evtoutbox.Record) error {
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
		f.Remedies = slices.Insert(f.Remedies, 1, t.command("Or to try all of them now", "retry", "--status", "retrying"))
	}
	e.add(f)
	return nil
}

// nameBlockedKey replaces the finding if messages wait behind any of the first few heads.
func (e *examiner) nameBlockedKey(ctx context.Context, t *backlog, f *Finding, heads []evtoutbox.Record) error {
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

func (e *examiner) abandoned(t *backlog, r evtoutbox.Record) Finding {
	f := about(t, r, Abandoned, Critical)
	f.Summary, f.Since = "The message "+quoted(r.ID)+t.of()+" "+e.stateOf(r), r.CreatedAt
	switch r.Reason {
	case evtoutbox.ReasonPoison:
		f.Advice = "Relays died with it in hand. Find out why, such as a memory limit, before you send it again."
	case evtoutbox.ReasonInvalid:
		f.Advice = "It breaks a limit, so it cannot be sent. Mend the producer, enqueue a sound copy, and discard this one."
		if e.inbox {
			f.Advice = "The inbox set it aside, so no handler gets it. Mend the sender, have a sound copy sent, and discard this one."
		}
	default:
		f.Advice = "It is not tried again by itself. Mend what the error names."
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

func (e *examiner) retrying(t *backlog, r evtoutbox.Record) Finding {
	f := about(t, r, Retrying, Warning)
	f.Summary, f.Oldest = "The message "+quoted(r.ID)+t.of()+" "+e.stateOf(r), e.waitOf(r)
	f.Advice = "Mend what the error names. The message is tried again by itself, until its retries are used up."
	// An ID would be refused if the message were in flight at that moment, or had gone.
	retry := t.command("Then, to try it now", "retry", "--status", "retrying", TopicFlag(r.Topic), r.Topic)
	if r.Key != "" {
		retry = t.command(retry.Purpose, "retry", "--status", "retrying", "--key", r.Key)
	}
	f.Remedies = []Command{retry}
	return f
}

// blockedKey is for a head that is abandoned or failing.
func (e *examiner) blockedKey(t *backlog, head evtoutbox.Record) Finding {
	f := e.retrying(t, head)
	if head.Status == evtoutbox.StatusAbandoned {
		f = e.abandoned(t, head)
	}
	f.Cause = KeyBlocked
	f.Summary = "The key " + quoted(head.Key) + t.of() + " is blocked behind the message " + quoted(head.ID) + ", which " + e.stateOf(head)
	return f
}

// stateOf finishes a sentence about a message that is abandoned or failing.
func (e *examiner) stateOf(r evtoutbox.Record) string {
	switch wait := r.RetryAt.Sub(e.now); {
	case r.Status == evtoutbox.StatusAbandoned:
		return "was abandoned (" + clip(string(r.Reason), 20) + ")" + because(r.LastError)
	case r.Status == evtoutbox.StatusRetrying && wait > 0:
		return "has failed, and is tried again in " + span(wait) + because(r.LastError)
	}
	return "has failed, and is being tried again" + because(r.LastError)
}

func (e *examiner) suspect(t *backlog, r evtoutbox.Record) Finding {
	f := about(t, r, Suspect, Warning)
	f.Oldest = e.waitOf(r)
	f.Summary = fmt.Sprintf("The message %s%s is a suspect: %s died or froze with it in hand.", quoted(r.ID), t.of(), count(crashesOf(r), "relay"))
	f.Advice = "The relays try it apart from the others, and abandon it if it ends them again. Their logs and exit codes say what happened."
	f.Remedies = []Command{{Purpose: "To look at it", Name: "show", Args: []string{r.ID}}}
	return f
}
