package inspect

import (
	"fmt"
	"slices"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// This file compares one table's topics with the routes of the active relays.

func matches(pattern, topic string) bool {
	return evtoutbox.TopicPattern{Pattern: pattern}.Matches(topic)
}

// routeOf returns the route by which a relay sends a topic of the table, or nil.
func routeOf(r evtoutbox.RelayRecord, t *backlog, topic string) *evtoutbox.RouteRecord {
	for i, route := range r.Routes {
		if route.Subscription == t.Name && matches(route.Topic, topic) {
			return &r.Routes[i]
		}
	}
	return nil
}

// isCopied says whether the table's messages go to subscriptions, and not to a destination.
func (e *diagnoser) isCopied(t *backlog) bool { return t.Name == "" && len(e.subscriptions) > 0 }

// serving returns the active relays that claim from the table.
func (e *diagnoser) serving(t *backlog) []evtoutbox.RelayRecord {
	return slices.DeleteFunc(slices.Clone(e.active), func(r evtoutbox.RelayRecord) bool {
		if e.isCopied(t) {
			return !r.Copies
		}
		return !slices.ContainsFunc(r.Routes, func(route evtoutbox.RouteRecord) bool { return route.Subscription == t.Name })
	})
}

func (e *diagnoser) findRouteTrouble(t *backlog) {
	relays := e.serving(t)
	switch {
	case e.isCopied(t):
		e.findUnsubscribed(t)
	case len(relays) > 0:
		e.findUnrouted(t, relays)
	}
	if len(relays) == 0 && len(e.active) > 0 {
		e.findUnserved(t)
	}
	e.findOutages(t)
}

func (e *diagnoser) findUnserved(t *backlog) {
	topics, waiting := t.take(anyTopic)
	if len(topics) == 0 || waiting.OldestUndelivered < e.minWait {
		return
	}
	f := Finding{Cause: Unserved, Level: Critical, Subscription: t.Name, Remedies: append(e.trySettings(), confirmCaughtUp(t))}
	switch {
	case e.isCopied(t):
		f.Cause, f.Summary = NotCopied, "No running relay copies messages to the subscriptions."
		f.Advice = "Start a relay that has the subscriptions in its file. In Go, one must be without NoCopying, or come from NewCopier."
	case t.Name == "":
		f.Summary = "No running relay has a route for this outbox's own messages."
		f.Advice = "The relays expect subscriptions, and none is stored. Store them, or give the relays a transport."
		f.Remedies = slices.Insert(f.Remedies, 0, Command{Purpose: "To store the file's subscriptions", Name: "migrate", NeedsConfig: true})
	default:
		f.Summary = "No running relay serves the subscription " + quoted(t.Name) + ", so its copies pile up."
		f.Advice = "Add it under subscriptions in the relays' configuration file, which they reload by themselves. If it is already there, their log says what is wrong with it."
		f.Remedies = append(f.Remedies, Command{Purpose: "Or, to remove it and its copies for good", Name: "unsubscribe", Flags: []string{"--discard"}, Args: []string{t.Name}})
	}
	if gone := e.Fleet.Gone; len(gone) > 0 && gone[0].Error != "" {
		f.Summary += " A relay, " + e.endOf(gone[0])
	}
	f.holdsUp(waiting)
	e.add(f)
}

// undelivered returns the table's topics that are open or have abandoned messages, and that match.
func (t *backlog) undelivered(match func(topic string) bool) (topics []string) {
	for _, g := range t.Topics {
		if (g.ByStatus[evtoutbox.StatusAbandoned] > 0 || t.isOpen(g.Value)) && isRoutable(g.Value) && match(g.Value) {
			topics = append(topics, g.Value)
		}
	}
	return topics
}

// isRoutable is false for an invalid topic, and for the placeholder that an inbox stores in its place.
func isRoutable(topic string) bool {
	return topic != "outbox.invalid" && evtoutbox.Message{ID: "any", Topic: topic}.Validate() == nil
}

func (e *diagnoser) findUnsubscribed(t *backlog) {
	topics := t.undelivered(func(topic string) bool {
		return !slices.ContainsFunc(e.subscriptions, func(s evtoutbox.Subscription) bool { return s.Matches(topic) })
	})
	if len(topics) > 0 {
		e.addUnrouted(t, topics, Finding{
			Level: Critical, Summary: "No subscription matches " + named("topic", topics) + ".",
			Advice:   "Add a subscription for it to the relays' configuration file, or widen a subscription's topic, and then run migrate. If the topic is a mistake, fix the producer.",
			Remedies: []Command{{Purpose: "To store the file's subscriptions", Name: "migrate", NeedsConfig: true}},
		})
	}
}

func (e *diagnoser) findUnrouted(t *backlog, relays []evtoutbox.RelayRecord) {
	lacking := func(topic string) (names []string) {
		for _, r := range relays {
			if routeOf(r, t, topic) == nil {
				names = append(names, r.Name)
			}
		}
		return names
	}
	advice := "Add a route for it to the relays' configuration file, or a transport for all other topics. The relays reload the file by themselves."
	if t.Name != "" {
		advice = "Widen the subscription's topic in the relays' configuration file, which they reload by themselves."
	} else if e.inbox {
		advice = "Give the service a handler for it."
	}
	if topics := t.undelivered(func(topic string) bool { return len(lacking(topic)) == len(relays) }); len(topics) > 0 {
		e.addUnrouted(t, topics, Finding{
			Level: Critical, Summary: "No route of any running relay matches " + named("topic", topics) + t.of() + ".",
			Advice: advice + " If the topic is a mistake, fix the producer.",
		})
	}

	// While a deploy adds a route, this matters only once the old relays have failed a message.
	var topics []string
	for _, g := range t.open {
		if g.ByStatus[evtoutbox.StatusRetrying] > 0 && len(lacking(g.Value)) > 0 {
			topics = append(topics, g.Value)
		}
	}
	if len(topics) > 0 {
		f := Finding{
			Cause: NoRoute, Level: Warning, Subscription: t.Name, Topic: only(topics),
			Summary: fmt.Sprintf("Only some relays have a route for %s%s: it fails at %s.",
				named("topic", topics), t.of(), named("relay", lacking(topics[0]))),
			Advice:   "Give every relay the same routes, or finish the deploy that does.",
			Remedies: []Command{retryNow(t, topics)},
		}
		_, waiting := t.take(func(topic string) bool { return slices.Contains(topics, topic) })
		f.holdsUp(waiting)
		e.add(f)
	}
}

func (e *diagnoser) addUnrouted(t *backlog, topics []string, f Finding) {
	const mostCommands = 3
	t.unrouted = topics
	f.Cause, f.Subscription, f.Topic = NoRoute, t.Name, only(topics)
	for _, topic := range topics[:min(len(topics), mostCommands)] {
		f.Remedies = append(f.Remedies, t.command("Then, to send its messages", "retry", TopicFlag(topic), topic))
	}
	if len(topics) > mostCommands {
		f.Remedies = append(f.Remedies, retryNow(t, topics))
	}
	_, waiting := t.take(func(topic string) bool { return slices.Contains(topics, topic) })
	f.holdsUp(waiting)
	e.add(f)
}

// retryNow ends the backoff of the topics' messages. It leaves alone those that were abandoned.
func retryNow(t *backlog, topics []string) Command {
	retry := t.command("Then, to skip the wait for the next attempts", "retry", "--status", "retrying")
	if len(topics) == 1 {
		retry.Flags = append(retry.Flags, TopicFlag(topics[0]), topics[0])
	}
	return retry
}

func confirmCaughtUp(t *backlog) Command {
	return t.command("To confirm that it has caught up", "status", "--max-age", lateAfter.String())
}

// sharedOutage is what all the relays report of one route, or of one queue.
type sharedOutage struct {
	evtoutbox.Outage // The earliest.

	relays []evtoutbox.RelayRecord
	topics []string
	whole  bool
}

func (e *diagnoser) sharedOutages(t *backlog) (shared []*sharedOutage) {
	byRoute := map[string]*sharedOutage{}
	for _, r := range e.active {
		for _, o := range r.Outages {
			if o.Subscription != t.Name || o.Scope == evtoutbox.OutageOfStore && t.Name == "" {
				continue
			}
			s := byRoute[o.Route]
			if s == nil {
				s = &sharedOutage{Outage: o}
				byRoute[o.Route], shared = s, append(shared, s)
			} else if o.Began.Before(s.Began) {
				s.Outage = o
			}
			if len(s.relays) == 0 || s.relays[len(s.relays)-1].ID != r.ID {
				s.relays = append(s.relays, r)
			}
			if o.Scope != evtoutbox.OutageOfTopic {
				s.whole = true
			} else if !slices.Contains(s.topics, o.Topic) {
				s.topics = append(s.topics, o.Topic)
			}
		}
	}
	return shared
}

func (s *sharedOutage) stops(t *backlog, topic string) bool {
	if !s.whole {
		return slices.Contains(s.topics, topic)
	}
	route := routeOf(s.relays[0], t, topic)
	return s.Scope == evtoutbox.OutageOfStore || route != nil && route.Topic == s.Route
}

func (e *diagnoser) findOutages(t *backlog) {
	for _, s := range e.sharedOutages(t) {
		topics, waiting := t.take(func(topic string) bool { return s.stops(t, topic) })
		if len(topics) == 0 && !s.whole {
			continue // Its messages have gone since the report, or wait for another reason.
		}
		var reporters []string
		for _, r := range s.relays {
			reporters = append(reporters, r.Name)
		}
		f := e.storeOutageFinding(t.Table, s.Outage, reporters)
		if s.Scope != evtoutbox.OutageOfStore {
			f = e.destinationDown(t, s, topics, reporters)
		}
		if f.holdsUp(waiting); len(topics) == 0 {
			f.Level, f.Remedies = Warning, e.trySettings()
		}
		e.add(f)
	}
}

func (e *diagnoser) destinationDown(t *backlog, s *sharedOutage, topics, reporters []string) Finding {
	what, of, from := "destination", named("topic", topics), ""
	if len(topics) == 0 {
		of = "the route " + quoted(s.Route)
	}
	advice := "Bring the destination back. If it refuses the requests, fix the credential or URL in the relays' settings; they reload a secret's file by themselves. " +
		"Messages use no retries while it is unreachable, but they do while it refuses them."
	if e.inbox {
		what, advice = "handler", "Fix the handler, or what it depends on."
	}
	if len(reporters) < len(e.serving(t)) {
		from = ", says " + named("relay", reporters)
		if len(reporters) > 1 {
			from = ", say " + named("relay", reporters)
		}
	}
	return Finding{
		Cause: DestinationDown, Level: Critical, Subscription: t.Name, Topic: only(topics), Since: s.Began,
		Summary: fmt.Sprintf("The %s of %s%s has been down or refusing since %s (%s)%s%s", what, of, t.of(),
			s.Began.UTC().Format(time.RFC3339), span(e.now.Sub(s.Began)), from, because(s.Error)),
		Advice:   advice,
		Remedies: append(e.trySettings(), retryNow(t, topics)),
	}
}

// flow is how fast the active relays together send some topics.
type flow struct {
	perSecond, limit float64
	limited          bool
}

func (e *diagnoser) flowOf(t *backlog, topics ...string) (f flow) {
	for _, r := range e.active {
		counted := map[*evtoutbox.RouteRecord]bool{nil: true}
		for _, topic := range topics {
			if route := routeOf(r, t, topic); !counted[route] {
				counted[route] = true
				f.perSecond += min(max(route.PerSecond, 0), 1e9)
				f.limit, f.limited = max(f.limit, route.Rate), f.limited || route.Limited && route.Rate > 0
			}
		}
	}
	return f
}

// drainTime is as in "about 3m0s".
func drainTime(messages int, perSecond float64) string {
	if seconds := float64(messages) / perSecond; seconds < 1e6 {
		return "about " + span(time.Duration(seconds*float64(time.Second)))
	}
	return "over ten days"
}

// findRateLimits reports each route that keeps to its limit while messages wait.
func (e *diagnoser) findRateLimits(t *backlog) {
	for _, r := range e.active {
		for i, route := range r.Routes {
			if route.Subscription != t.Name || route.Rate <= 0 {
				continue
			}
			onRoute := func(topic string) bool { return routeOf(r, t, topic) == &r.Routes[i] }
			topics, waiting := t.peek(onRoute)
			if len(topics) == 0 || waiting.OldestUndelivered < e.minWait || !e.flowOf(t, topics...).limited {
				continue
			}
			t.take(onRoute)
			which := "the route " + quoted(route.Topic)
			if t.Name != "" {
				which = "the subscription " + quoted(t.Name)
			}
			f := Finding{
				Cause: RateLimited, Level: Warning, Subscription: t.Name, Topic: only(topics),
				Summary:  fmt.Sprintf("The rate limit of %s on %s holds back %s.", RateText(route.Rate), which, named("topic", topics)),
				Advice:   "If the destination can take more, raise its rate in the relays' file, or their --rate. More relays would not help, since they share the limit.",
				Remedies: []Command{confirmCaughtUp(t)},
			}
			if e.inbox {
				f.Advice = "If the handler can take more, raise its Rate in the service. More replicas would not help, since they share the limit."
			}
			if n := Backlog(waiting); n > 1 {
				f.Summary += " What waits now takes " + drainTime(n, route.Rate) + "."
			}
			f.holdsUp(waiting)
			e.add(f)
		}
	}
}

// behind is for topics that nothing is known to hold up.
func (e *diagnoser) behind(t *backlog, topics []string, waiting evtoutbox.Counts) Finding {
	f := Finding{Cause: Behind, Level: Warning, Subscription: t.Name, Topic: only(topics), Remedies: []Command{confirmCaughtUp(t)}}
	f.holdsUp(waiting)
	what := "Delivery of " + named("topic", topics) + t.of() + " is behind"
	taker, more := "destination", "raise concurrency or max-in-flight in the relays' file, or add a relay"
	if e.inbox {
		taker, more = "handler", "raise MaxHandlers or Concurrency in the service, or add a replica"
	}
	f.Advice = "It catches up by itself if messages arrive more slowly than they are sent. Otherwise speed up the " + taker + ", " +
		more + ". Messages with the same key are sent one at a time."
	switch rate := e.flowOf(t, topics...); {
	case e.FleetUnknown != "":
		f.Cause, f.Summary = CannotTell, what+", and it is not known whether a relay is running"+because(e.FleetUnknown)
		f.Advice = "See whether a relay runs on this database and table, and read its log."
	case len(e.active) == 0:
		f.Cause, f.Summary = CannotTell, what+". No relay is reporting, though one has claimed or tried messages."
		f.Advice = "See whether that relay still runs, and read its log. " + unrecorded
	case e.isCopied(t):
		f.Summary = "The copying of " + named("topic", topics) + " to the subscriptions is behind."
		f.Advice = "Copying goes as fast as the database writes, so look at its load and its locks."
	case rate.perSecond > 0 && f.Waiting > 1:
		f.Summary = fmt.Sprintf("%s: the relays send %s, at which what waits now takes %s.", what, RateText(rate.perSecond), drainTime(f.Waiting, rate.perSecond))
	case rate.perSecond > 0:
		f.Summary = fmt.Sprintf("%s: the relays send %s.", what, RateText(rate.perSecond))
	case waiting.ByStatus[evtoutbox.StatusProcessing] > 0:
		f.Summary = what + ": messages are in flight, and the relays report no recent success."
		f.Advice = "The " + taker + " is slow to answer, or a relay died while it held them. They are tried again after the relays' publish-timeout or lease."
	default:
		f.Summary = what + ": the relays report no recent success, and no outage."
		f.Advice = "If they have only just started, look again in a few seconds. Otherwise read their logs."
	}
	return f
}
