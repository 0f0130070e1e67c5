package dashboard

import (
	"cmp"
	"slices"
	"strings"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/inspect"
)

var titles = map[inspect.Cause]string{
	unreadable:              "The store cannot be read",
	inspect.ReadOnly:        "The store is read-only",
	inspect.StoreOutage:     "The relay cannot use the store",
	inspect.CrashLoop:       "Relays keep crashing",
	inspect.NoRelay:         "No relay is running",
	inspect.NotCopied:       "Messages are not being copied",
	inspect.Unserved:        "No relay serves the subscription",
	inspect.DestinationDown: "Messages cannot be delivered",
	inspect.NoRoute:         "A topic has no route",
	inspect.KeyBlocked:      "A key is blocked",
	inspect.Abandoned:       "Messages are abandoned",
	inspect.Suspect:         "A message is suspected of crashing relays",
	inspect.Retrying:        "Messages are being retried",
	inspect.Paused:          "A topic is paused",
	inspect.RateLimited:     "A rate limit holds messages back",
	inspect.Behind:          "Delivery is behind",
	inspect.CannotTell:      "The cause is not known",
}

func titleOf(cause inspect.Cause) string { return cmp.Or(titles[cause], string(cause)) }

// toneOf is the class that gives a level its colour.
func toneOf(level inspect.Level) string {
	return map[inspect.Level]string{0: "ok", inspect.Note: "info", inspect.Warning: "warn", inspect.Critical: "bad"}[level]
}

// concerns reports whether a subscription's pages should show the finding.
func concerns(f inspect.Finding, subscription string) bool {
	reachAll := []inspect.Cause{inspect.ReadOnly, inspect.StoreOutage, inspect.CrashLoop, inspect.NoRelay, inspect.NotCopied, inspect.Paused}
	return f.Subscription == subscription || f.Subscription == "" && slices.Contains(reachAll, f.Cause)
}

// findingView is a finding, with what a viewer can do about it.
type findingView struct {
	inspect.Finding

	// Home leads to the pages of its table, and Messages to those that it is about.
	Home, Messages, Message string

	// Retry leads to a confirmation, and Resume is a form's address. They are set only with actions.
	Retry, RetryLabel, Resume string

	Commands []commandView
}

type commandView struct{ Purpose, Line string }

// Finding prepares one of the page's outbox for its template.
func (p page) Finding(f inspect.Finding) findingView {
	view := findingView{Finding: f, Home: p.Root}
	if f.Subscription != "" {
		view.Home += place{subscription: f.Subscription}.address(nil)
	}
	link := func(address string) string { return view.Home + strings.TrimPrefix(address, "./") }
	topic := selectTopic(f.Topic)
	if f.ID != "" {
		view.Message = link(selection{ID: f.ID}.Link("message"))
	} else if f.Topic != "" {
		view.Messages = link(topic.Link("messages"))
	}
	for _, command := range f.Remedies {
		if !command.NeedsConfig || strings.Contains(p.Flags, "--config") {
			view.Commands = append(view.Commands, commandView{command.Purpose, p.line(command)})
		}
	}
	switch {
	case !p.Actions || !slices.ContainsFunc(f.Remedies, func(c inspect.Command) bool { return c.Name == "retry" || c.Name == "resume" }):
	case f.Remedies[0].Name == "resume": // Also for a key that is blocked behind a paused topic.
		words := slices.Concat(f.Remedies[0].Flags, f.Remedies[0].Args) // The last is the entry among the paused topics.
		view.Resume = link(selection{}.Link("resume", "topic", words[len(words)-1]))
	case isAboutAbandoned(f):
		view.Retry, view.RetryLabel = link(p.Confirm(evtoutbox.ActionRetry, selection{Status: evtoutbox.StatusAbandoned})), "Retry all abandoned…"
	case f.Cause != inspect.NoRoute: // Its messages may have either status, so its link leads to them.
		topic.Status = evtoutbox.StatusRetrying
		view.Retry, view.RetryLabel = link(p.Confirm(evtoutbox.ActionRetry, topic)), "Retry now…"
	}
	return view
}

func isAboutAbandoned(f inspect.Finding) bool {
	return f.Cause == inspect.Abandoned || f.Cause == inspect.KeyBlocked && slices.ContainsFunc(f.Remedies, func(c inspect.Command) bool { return c.Name == "discard" })
}
