package conformance

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// storeRules says what each rule asks of a store.
var storeRules = map[string]string{
	"atomic":     "A message exists if and only if its transaction commits.",
	"faithful":   "A message comes out as it went in, and a missing ID becomes a UUIDv7.",
	"idempotent": "Enqueueing a stored ID changes nothing, and the transaction stays usable.",
	"bounded": "A message within the limits is stored. Any other is refused before the transaction is touched. " +
		"A request within the limits is served.",
	"complete":  "No committed message is passed over, however late it committed.",
	"exclusive": "A message has one owner at a time, and a claim keeps to its limit and its byte budget.",
	"priority":  "Higher priorities go first, then older messages.",
	"ordered":   "A message is claimed only with or after those before it on its key. This beats priority.",
	"scheduled": "Nothing is claimed before its DeliverAfter. A message that has one neither waits nor blocks.",
	"leased":    "RecoverStuck frees the claims whose leases have run out, and no others, and changes no counter.",
	"fenced":    "Nothing done through a freed claim changes the store, and settling twice does no harm.",
	"counted":   "Claim adds one to Started, Ack and Fail add one to Finished, and Release and Close subtract one from Started.",
	"isolated":  "A suspect is claimed only alone, and only if the request sets Suspect. Peek changes nothing, and Cleared is subtracted from the gap.",
	"backoff":   "A failure moves the due time by its delay.",
	"outage":    "A claim leaves skipped topics alone. Their messages keep their places, and other topics flow. In a pattern, only * is special.",
	"abandoned": "An abandoned message stays, with its reason and last error, and holds its key unless its failure set FreesKey.",
	"independent": "A claim finds a ready message behind any number that are not ready, " +
		"and finds each of those once it becomes ready.",
	"prompt":     "A listener is woken when it starts and after each commit.",
	"instant":    "A claim by ID takes only those messages, and breaks no other rule.",
	"graceful":   "A call whose context has ended changes nothing, and returns the context's error.",
	"resilient":  "Check returns nil for a store that is set up correctly.",
	"retained":   "A published message is deleted, or kept until it expires and then purged. Nothing else is purged.",
	"status":     "Lookup and Count report each message's status.",
	"listed":     "List returns what Filter.Matches picks, in the order written and without payloads, and pages by position.",
	"summarized": "Summarize counts what Filter.Matches picks, the largest group first and equal ones by value.",
	"repaired": "Repair changes a message only if it still has its listed status and the action applies to that. " +
		"The message keeps its place on its key, and the next claim finds what became ready.",
	"paused": "Every claim treats a paused topic as one of its SkipTopics, until it is resumed.",
	"subscribed": "The store keeps the list of subscriptions, and refuses ordinary claims while it has any. " +
		"A subscription with undelivered copies is removed only if discard is set.",
	"copied": "ClaimToCopy is Claim, and its Ack gives each matching subscription a faithful copy, in order, whatever its queue holds.",
	"queued": "A subscription's queue is a store of its own, with the abilities of its outbox.",
	"cancelled": "Cancel deletes only what is scheduled, not yet due and never attempted, and only if its transaction commits. " +
		"What it cancels is never sent, and meanwhile no other message waits.",
	"erased":     "Erase removes a message in any status, and nothing brings it back. An inbox keeps only the ID, for good.",
	"idle":       "IdleFor is never too long, and a listener is woken by whatever shortens it.",
	"deferred":   "A deferred ack is stored by the next claim or by Ack, and is fenced like any other. Its channel says true only if no message is left waiting.",
	"recorded":   "The registry keeps each relay's last record, with its age, until it is older than keep. Saving a record affects no message or listener.",
	"received":   "Receive stores each ID once for each consumer, in order, and reports whether the ID was already stored.",
	"set_aside":  "A message that cannot be processed is kept as abandoned, with the reason, and holds its key.",
	"remembered": "A processed ID is known for as long as the retention, which is seven days by default.",
	"handled":    "A handler's writes and the mark that its message is processed commit together or not at all.",
	"marked":     "A message that a handler has marked is processed, whatever the relay does next, and its key moves on.",
	"relayed":    "Under a relay each message has one effect, in order on its key, and handlers cannot starve the relay.",
	"seen":       "MarkSeen records an ID if and only if its transaction commits, and just one such transaction is told that it is new.",
	"raced":      "Concurrent calls leave each message as some serial order of them would, and every ready message can still be claimed.",
	"model":      "Any sequence of calls keeps every rule.",
	"history":    "Every rule holds while producers, relays and recovery run at once.",
}

// verdict is how a case ended. The zero value is a pass.
type verdict struct {
	notRun    string
	violation *violation
}

// violation is an observation that the contract does not allow.
type violation struct {
	rule           string // If it is not the one that the case is named for.
	stepLog        []string
	expected, seen string
}

// A long log is printed without its middle: the start has the set-up, and the end the fault.
const stepLogStart, stepLogEnd = 12, 28

func (b *violation) report(rule string) string {
	var text strings.Builder
	rule = cmp.Or(b.rule, rule)
	fmt.Fprintf(&text, "\nrule:     %s. %s\ndone:\n", rule, storeRules[rule])
	for i, step := range b.stepLog {
		switch {
		case i < stepLogStart || i >= len(b.stepLog)-stepLogEnd:
			fmt.Fprintf(&text, "  %3d. %s\n", i+1, step)
		case i == stepLogStart:
			text.WriteString("       …\n")
		}
	}
	fmt.Fprintf(&text, "expected: %s\nseen:     %s", b.expected, b.seen)
	return text.String()
}

// brief shows a list of IDs, or the ends of a long one.
func brief(ids []string) string {
	const ends = 4
	switch {
	case len(ids) == 0:
		return "nothing"
	case len(ids) > 3*ends:
		return fmt.Sprintf("%.40q … %.40q (%d in all)", ids[:ends], ids[len(ids)-ends:], len(ids))
	default:
		return fmt.Sprintf("%.40q", ids)
	}
}

// without returns the IDs that are not among the others.
func without(ids, others []string) []string {
	return slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return slices.Contains(others, id) })
}
