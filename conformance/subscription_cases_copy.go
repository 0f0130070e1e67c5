package conformance

import (
	"context"
	"fmt"
	"strings"

	"github.com/evtoutbox/outbox/evtoutbox"
)

func copyCases() []storeCase {
	withASubscription := func(script func(*scenario)) func(*scenario) {
		return onCopier(func(s *scenario) {
			s.subscribe("all", "*")
			script(s)
		})
	}
	return append([]storeCase{
		{name: "copied/faithfully", options: keepPublished, run: onCopier(copiesAreFaithful)},
		{name: "copied/where_the_topic_matches", run: onCopier(copiesGoWhereTheyMatch)},
		{name: "copied/without_subscriptions", run: onCopier(func(s *scenario) {
			s.commit(note("a"))
			s.claimOne("a", forever).release()
			s.wantClaimedFor()
		})},
		{name: "copied/by_the_Ack_alone", run: onCopier(copiedByTheAckAlone)},
		{name: "copied/for_the_list_of_the_claim", run: onCopier(func(s *scenario) {
			queue := s.subscribe("narrowed", "*")
			s.commit(note("a"))
			c := s.claimOne("a", forever)
			s.subscribe("narrowed", otherTopic)
			c.ack()
			queue.wantDrain(claimRequest{}, "a")
		})},
		{name: "copied/in_order", run: onCopier(copiesKeepTheirOrder)},
		{name: "copied/by_relays_with_different_lists", run: relaysWithDifferentLists},
		{name: "copied/not_if_erased", run: onCopier(func(s *scenario) {
			s.eraser()
			queue := s.subscribe("all", "*")
			s.commit(note("m").times(3)...)
			c := s.claimSeveral()
			s.wantErased(c.ids[0])
			c.ack()
			queue.wantDrainSet(claimRequest{}, c.ids[1:]...)
		})},
		{name: "copied/ID_used_again", run: onCopier(reusedIDsAreCopied)},
		{name: "copied/replay", options: keepPublished, run: onCopier(replaysAreCopied)},
		{name: "copied/ID_that_looks_like_a_copy", run: onCopier(func(s *scenario) {
			queue := s.subscribe("all", "*")
			id := s.send(note("a~copy-0123456789abcdef"))[0]
			queue.laterCopyOf(id, queue.takeCopies(1))
		})},
	}, casesAgain("copied", withASubscription,
		"ordered/behind_a_claimed_head", "scheduled/not_before_its_time", "isolated/only_when_asked_for", "paused/until_resumed")...)
}

func queueCases() []storeCase {
	return append([]storeCase{
		{name: "queued/has_the_abilities", run: func(s *scenario) {
			queue := s.subscribe("all", "*")
			for _, has := range []func(*scenario) string{
				abilityName[evtoutbox.Listener], abilityName[evtoutbox.Checker], abilityName[evtoutbox.Counter], abilityName[evtoutbox.Warner],
				abilityName[evtoutbox.AdminStore], abilityName[evtoutbox.Eraser], abilityName[evtoutbox.Idler], abilityName[evtoutbox.RelayRegistry],
			} {
				if name := has(s); name != "" && has(queue) == "" {
					s.failExpecting("the queue is an "+name+", as its outbox is", "it is not")
				}
			}
			if abilityName[evtoutbox.SubscriptionStore](queue) != "" {
				queue.wantSubscriptions()
			}
		}},
		{name: "queued/apart_from_the_others", run: onCopier(queuesAreApart)},
	}, casesAgain("queued", onQueue,
		"ordered/behind_a_retrying_head", "priority/highest_then_oldest", "exclusive/racing_claimers", "fenced/stale_ack",
		"counted/crash_between_publish_and_ack", "abandoned/holds_its_key", "retained/deleted_without_retention", "retained/kept_with_its_times",
		"prompt/wakes_after_each_commit", "listed/in_the_order_written", "listed/ID_prefix", "repaired/keeps_its_place", "paused/until_resumed",
		"erased/a_head_frees_its_followers", "idle/zero_while_there_is_work")...)
}

func copiesAreFaithful(s *scenario) {
	queues := []*scenario{s.subscribe("a", "*"), s.subscribe("b", "*")}
	drafts := append(oddMessages(), messagesAtTheLimits()...)
	ids := s.commit(drafts...)
	s.claimOne(ids[0], forever).fail(retryNow)
	s.wait(moment + lostPrecision(s.record(ids[0]).CreatedAt))
	s.wantDrainSet(claimRequest{}, ids...)

	for _, queue := range queues {
		for _, d := range drafts {
			copied := queue.wantState(d.ID, evtoutbox.StatusPending, 0, 0, 0)
			queue.wantSameMessage("Lookup in the queue", copied.Message, d)
			queue.wantEqual("the copy's last error", copied.LastError, "")
		}
	}
	copies := queues[0].takeCopies(len(ids))
	s.wantSet("the queue delivers", claimedIDs(copies), ids...)
	for _, copied := range copies {
		original := s.record(copied.ID)
		s.wantEqual("the original's status", original.Status, evtoutbox.StatusPublished)
		s.wantSameMessage("the queue's claim", copied.Message, draft(original.Message))
		s.wantEqual(fmt.Sprintf("the CreatedAt of the copy of %.40q", copied.ID), copied.CreatedAt.UTC().Round(0), original.CreatedAt.UTC().Round(0))
	}
}

func copiesGoWhereTheyMatch(s *scenario) {
	subs := []subscription{{Name: "all", Topic: "*"}, {Name: "exact", Topic: "a_c"}, {Name: "orders", Topic: "orders.*"}}
	for _, sub := range subs {
		s.subscribe(sub.Name, sub.Topic)
	}
	topics := []string{"a_c", "abc", "A_C", "a_cd", "orders", "orders.placed", "ordersXplaced", "orders.eu.placed", "Orders.placed"}
	var drafts []draft
	for _, topic := range topics {
		drafts = append(drafts, note(topic).topic(topic).key("k"))
	}
	s.send(drafts...)
	for _, sub := range subs {
		var want []string
		for _, topic := range topics {
			if sub.Matches(topic) {
				want = append(want, topic)
			}
		}
		s.queue(sub.Name).wantDrain(claimRequest{}, want...)
	}
}

func copiedByTheAckAlone(s *scenario) {
	queue := s.subscribe("all", "*")
	s.commit(note("a"))
	s.claimOne("a", forever).release()
	s.claimOne("a", forever).fail(retryNow)
	stale := s.claimOne("a", moment)
	stale.expire()
	c := s.claimOne("a", forever)
	s.wantError("the Ack of a freed claim", stale.tryAck(), evtoutbox.ErrClaimLost)
	queue.wantNothingReady(claimRequest{})

	c.ack()
	s.wantNoErrorButALoss("a repeated Ack", c.tryAck())
	queue.wantDrain(claimRequest{}, "a")
}

// copiesKeepTheirOrder has several copiers, and priorities that rise along each key.
func copiesKeepTheirOrder(s *scenario) {
	queues := []*scenario{s.subscribe("a", "*"), s.subscribe("b", "*")}
	drafts, lines := spreadOverKeys(note("m").times(60), 3)
	for i := range drafts {
		drafts[i].Priority = i % 7
	}
	ids := s.commit(drafts...)
	s.together(3, func(context.Context, int) {
		for c := s.claimOnce(claimRequest{Limit: 7}); !c.empty(); c = s.claimOnce(claimRequest{Limit: 7}) {
			c.ack(c.ids[0])
			if len(c.ids) > 1 {
				c.ack(c.ids[1:]...)
			}
			c.close()
		}
	})
	s.recoverStuck()
	s.drain(claimRequest{})
	for _, queue := range queues {
		// Only an Ack that was interrupted may make a copy twice, under another ID.
		got := queue.drainExpecting(claimRequest{}, len(ids))
		s.wantOrder("the messages that the queue lacks are", without(ids, got))
		for _, line := range lines {
			s.wantSubsequence(got, line...)
		}
	}
}

// spreadOverKeys gives the drafts that many keys in turn, and returns the IDs on each.
func spreadOverKeys(drafts []draft, keys int) ([]draft, [][]string) {
	lines := make([][]string, keys)
	for i := range drafts {
		drafts[i].Key, lines[i%keys] = fmt.Sprint("key-", i%keys), append(lines[i%keys], drafts[i].ID)
	}
	return drafts, lines
}

func reusedIDsAreCopied(s *scenario) {
	behind, prompt := s.subscribe("behind", "*"), s.subscribe("prompt", "*")
	longest := strings.Repeat("i", 255)
	ids := s.send(note("abandoned"), note("retrying"), note("processing"), note(longest).topic("down"))
	prompt.wantDrainSet(claimRequest{}, ids...)
	behind.claimOne("abandoned", forever).fail(holdKey)
	behind.claimOne("retrying", forever).fail(retryLater)
	behind.claimOne("processing", forever)

	var again []draft
	for _, id := range ids {
		again = append(again, note(id).topic(otherTopic).key("k").bytes(3))
	}
	behind.wantUnchanged(ids, func() { s.send(append(again, note("fresh").key("k"))...) })
	prompt.wantDrain(claimRequest{}, append(ids, "fresh")...)

	behind.claimOne(longest, forever).ack()
	copies := behind.takeCopies(len(ids) + 1)
	var want []string
	for _, d := range again {
		copied := behind.laterCopyOf(d.ID, copies)
		d.ID, want = copied.ID, append(want, copied.ID)
		behind.wantSameMessage("the queue's claim", copied.Message, d)
	}
	s.wantOrder("the queue delivers", claimedIDs(copies), append(want, "fresh")...)
}

func replaysAreCopied(s *scenario) {
	s.admin()
	queue := s.subscribe("all", "*")
	id := strings.Repeat("語", 85)
	queue.wantDrain(claimRequest{}, s.send(note(id).key("k"))...)
	for replays := 1; replays <= 2; replays++ {
		s.wantRepaired(evtoutbox.ActionReplay, id)
		s.wantDrain(claimRequest{}, id)
		copied := queue.laterCopyOf(id, queue.takeCopies(1))
		s.wantEqual("the copy's Replays", copied.Replays, replays)

		queue.wantRepaired(evtoutbox.ActionReplay, copied.ID)
		queue.claimOne(copied.ID, forever).ack()
		s.wantEqual("the number of copies that List finds by IDPrefix", len(queue.list(filter{IDPrefix: id}, ampleLimit)), 1+replays)
	}
}

func queuesAreApart(s *scenario) {
	s.admin()
	// Names that a careless table name would confuse.
	stuck, healthy := s.subscribe("a-b", "*"), s.subscribe("a_b", "*")
	ids := s.send(note("m").key("k").times(3)...)
	stuck.claimOne(ids[0], forever).fail(holdKey)
	stuck.setPaused(usualTopic, true)
	ids = append(ids, s.send(note("later").key("k"))...)
	healthy.wantDrain(claimRequest{}, ids...)
	healthy.wantPaused()
	s.wantPaused()

	s.wantNoError("Unsubscribe", s.tryUnsubscribe("a_b", false))
	stuck.setPaused(usualTopic, false)
	stuck.wantRepaired(evtoutbox.ActionRetry, ids[0])
	stuck.wantDrain(claimRequest{}, ids...)
}
