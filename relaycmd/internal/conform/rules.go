package conform

import "fmt"

// rule is one rule of the specification, and how it is tested.
type rule struct {
	name string

	// trial is nil for a rule that cannot be seen from outside.
	trial func(*trial)

	// more are further trials, which run beside the first, each on its own outbox.
	more []func(*trial)

	// shows is what a trial that passes has shown, or why there is no trial.
	shows string

	// partial marks a trial that leaves a main part of its rule unseen.
	partial bool

	// slow trials start first.
	slow bool
}

// parts returns a rule for each of this one's trials. Their names differ, as their
// outboxes' must.
func (r rule) parts() []rule {
	parts := []rule{r}
	for i, trial := range r.more {
		part := r
		part.name, part.trial = fmt.Sprintf("%s%c", r.name, 'b'+i), trial
		parts = append(parts, part)
	}
	return parts
}

// rules returns the outbox's rules, in the order of the specification.
func rules() []rule {
	return []rule{
		{name: "atomic", shows: "it applies to producers, and conform is the only producer here"},
		{name: "faithful", trial: faithful, shows: "IDs, topics, keys, headers and payloads arrived unchanged"},
		{name: "idempotent", shows: "it applies to producers, and conform is the only producer here"},
		{name: "bounded", trial: bounded, shows: "a bad row was abandoned unsent, and stalled nothing"},
		{name: "cancelled", trial: cancelled, partial: true, shows: "a message that was cancelled just before its time was not sent; conform holds no cancel open"},
		{name: "complete", trial: complete, shows: "a late commit arrived, and a rollback did not"},
		{name: "exclusive", trial: exclusive, shows: "with three relays running, each message was sent once"},
		{name: "priority", trial: priority, slow: true, shows: "an urgent message overtook a backlog"},
		{name: "ordered", trial: ordered, slow: true, shows: "order held across topics, priorities, retries, two relays and a crash"},
		{name: "scheduled", trial: scheduled, shows: "nothing came early, and scheduled messages neither waited nor blocked"},
		{name: "leased", trial: leased, slow: true, shows: "a live relay kept its claim past the lease, and a stopped one lost it"},
		{name: "fenced", trial: fenced, slow: true, shows: "a relay that woke after losing its claim changed nothing"},
		{name: "raced", shows: "it needs calls that are timed against each other, which only the kits can make"},
		{name: "counted", trial: counted, shows: "the counters followed a failure and a crash"},
		{name: "isolated", trial: isolated, more: []func(*trial){cleared}, slow: true,
			shows: "a message that killed four relays was abandoned alone, and one that reported back was cleared"},
		{name: "backoff", trial: backoff, shows: "the waits doubled, and the last failure abandoned the message"},
		{name: "classified", trial: classified, shows: "each HTTP status had its outcome"},
		{name: "outage", trial: retryAfter, more: []func(*trial){topicDown, destinationDown}, slow: true,
			shows: "an outage was only probed, cost no budget and held up no other topic, and Retry-After held only its key"},
		{name: "abandoned", trial: abandoned, shows: "an abandoned message stayed, and held its key unless told not to"},
		{name: "independent", trial: independent, more: []func(*trial){manyHang}, slow: true, shows: "others were sent and settled while one key hung, and while many did"},
		{name: "prompt", trial: prompt, slow: true, shows: "commits woke a relay that was told to poll once an hour"},
		{name: "instant", shows: "it is a library call, which a relay process does not offer"},
		{name: "graceful", trial: graceful, shows: "SIGTERM let a publish finish, began no other, and left no duplicate or gap"},
		{name: "resilient", trial: resilient, partial: true, shows: "a missing outbox stopped the relay; conform does not take your database down"},
		{name: "retained", trial: retained, slow: true, shows: "a published message was kept and then purged, and nothing else was"},
		{name: "shared", shows: "it applies to a process with several outboxes, and conform gives each relay one"},
		{name: "subscribed", trial: subscribed, partial: true, shows: "a relay without subscriptions refused an outbox that has one; conform cannot give a relay any"},
		{name: "copied", shows: "it applies to a relay with subscriptions, and conform cannot give a relay any"},
		{name: "wire", trial: wire, shows: "requests had the wire headers"},
	}
}

// RuleNames returns the rules that get a verdict, in the order of the specification.
func RuleNames() []string {
	var names []string
	for _, r := range rules() {
		names = append(names, r.name)
	}
	return names
}
