package evtoutbox

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Inbox is the receiving side's [Store]. A receiver stores what a broker delivers, and the
// inbox drops duplicates by their IDs. A [Relay] then passes each message to a [Handler],
// in order per key and with the same retries as in an outbox. In an inbox, "published"
// means processed.
type Inbox interface {
	// Receive stores the messages, in order, and commits before it returns an arrival for
	// each. After a nil error, acknowledge them to the broker. After any other, the caller
	// retries, which is safe. Calls may overlap, but are then in no order.
	//
	// A message's contents never cause an error: one that cannot be processed is set aside.
	// See [ArrivalSetAside].
	Receive(ctx context.Context, msgs ...Message) ([]Arrival, error)
}

// Handler processes a message in a transaction that also marks it as done. An inbox's
// Handler method makes a [Transport] of it. What it writes through tx commits exactly once.
// Anything else that it does may happen again.
//
// A handler must neither commit nor roll back. It returns nil to commit, and an error to
// roll back and have the relay retry. [Permanent], [Unavailable] and [RetryAfter] work as
// for a transport. Handlers run concurrently, but one at a time for each key. The context
// ends after [Config.PublishTimeout].
type Handler[Tx any] func(ctx context.Context, tx Tx, msg ClaimedMessage) error

// Arrival says what [Inbox.Receive] did with one message.
type Arrival struct {
	// ID is the ID under which the message is stored. It is the message's own, unless the
	// message was set aside.
	ID string

	State ArrivalState
}

// ArrivalState is what an inbox knew of a message when it arrived. A later release
// may add more.
type ArrivalState string

const (
	// ArrivalNew is a message that was not known, and is now stored.
	ArrivalNew ArrivalState = "new"

	// ArrivalWaiting is a duplicate of a message that is not yet processed.
	ArrivalWaiting ArrivalState = "waiting"

	// ArrivalProcessed is a duplicate of a message that has been processed.
	ArrivalProcessed ArrivalState = "processed"

	// ArrivalAbandoned is a duplicate of a message that was abandoned.
	ArrivalAbandoned ArrivalState = "abandoned"

	// ArrivalSetAside is a message that is not valid, or whose ID is stored with another
	// topic or key. It is kept under an ID that begins with "set-aside-", abandoned with
	// [ReasonInvalid], and holds up its key if it has a valid one. After a conflict of IDs,
	// its place on that key is after the other messages of the same call.
	//
	// A topic, key or header that cannot be stored is left out, and a payload is cut at 8
	// MiB. With no valid topic, it gets "outbox.invalid". Its last error gives the original
	// ID, the fault and what was left out.
	ArrivalSetAside ArrivalState = "set_aside"
)

// Intake is a valid message for an inbox to insert.
type Intake struct {
	Message

	// SetAside, unless empty, has the message stored as abandoned, with
	// [ReasonInvalid] and this as its last error.
	SetAside string
}

// ReceiveWith implements [Inbox.Receive] for a store, which supplies only the function
// insert.
//
// Insert is given messages with distinct IDs. It durably stores, in order, those whose IDs
// are not stored, and returns a record for each of the others, with at least ID, Topic, Key
// and Status. Of concurrent inserts of one ID, exactly one stores it. If insert fails
// partway, it must not have stored a message without all those before it.
func ReceiveWith(ctx context.Context, msgs []Message, insert func(context.Context, []Intake) ([]Record, error)) ([]Arrival, error) {
	intakes := make([]Intake, len(msgs))
	for i, msg := range msgs {
		intakes[i].Message = msg.normalized()
		if err := intakes[i].Validate(); err != nil {
			intakes[i] = setAside(msg, err)
		}
	}
	known, err := insertDistinct(ctx, intakes, insert)
	if err != nil {
		return nil, err
	}

	arrivals := make([]Arrival, len(msgs))
	var conflicts []Intake
	for i, intake := range intakes {
		first, isCopy := known[intake.ID]
		if isCopy && intake.SetAside == "" && first.Topic != SeenTopic && (first.Topic != intake.Topic || first.Key != intake.Key) {
			// The error leaves out the other message's key, which must not survive that
			// message's erasure.
			intake = setAside(intake.Message, fmt.Errorf("%w: it already names a message with another topic or key", ErrIDConflict))
			conflicts = append(conflicts, intake)
		}
		arrivals[i] = Arrival{ID: intake.ID, State: arrivalState(intake, first)}
		if !isCopy {
			known[intake.ID] = Record{Message: intake.Message, Status: StatusPending}
		}
	}
	if known, err = insertDistinct(ctx, conflicts, insert); err != nil {
		return nil, err
	}
	for i, arrival := range arrivals {
		if known[arrival.ID].Topic == SeenTopic {
			arrivals[i].State = ArrivalProcessed
		}
	}
	return arrivals, nil
}

// SeenTopic is the topic of an inbox's records that hold only an ID: those from MarkSeen,
// and those that [Admin.Erase] leaves. MarkSeen shares its IDs with Receive and deletes
// expired ones itself, so an inbox that is used only for MarkSeen needs no relay.
const SeenTopic = "outbox.seen"

func arrivalState(intake Intake, stored Record) ArrivalState {
	switch {
	case intake.SetAside != "" && stored.Topic != SeenTopic: // Otherwise it has been erased.
		return ArrivalSetAside
	case stored.Status == "":
		return ArrivalNew
	case stored.Status == StatusPublished:
		return ArrivalProcessed
	case stored.Status == StatusAbandoned:
		return ArrivalAbandoned
	}
	return ArrivalWaiting
}

// insertDistinct inserts the first intake with each ID, and returns what was stored already.
func insertDistinct(ctx context.Context, intakes []Intake, insert func(context.Context, []Intake) ([]Record, error)) (map[string]Record, error) {
	known := make(map[string]Record, len(intakes))
	if len(intakes) == 0 {
		return known, nil
	}
	met := make(map[string]bool, len(intakes))
	distinct := slices.DeleteFunc(slices.Clone(intakes), func(intake Intake) bool {
		again := met[intake.ID]
		met[intake.ID] = true
		return again
	})
	records, err := insert(ctx, distinct)
	if err != nil {
		return nil, fmt.Errorf("receive: %w", err)
	}
	for _, record := range records {
		known[record.ID] = record
	}
	return known, nil
}

const setAsidePrefix = "set-aside-"

func (r Record) wasSetAside() bool {
	return r.Reason == ReasonInvalid && strings.HasPrefix(r.ID, setAsidePrefix)
}

// arrivedAs returns the start of the error of a message that was set aside. Erase searches
// for it.
func arrivedAs(id string) string {
	return CleanErrorText(fmt.Sprintf("arrived with the ID %.300q: ", id))
}

// setAside keeps as much of a message as can be stored, and says what could not.
// Its ID comes from its contents, so that it is kept once however often it arrives.
func setAside(msg Message, cause error) Intake {
	digest := sha256.New()
	fmt.Fprintf(digest, "%q %q %q %q ", msg.ID, msg.Topic, msg.Key, msg.Headers)
	digest.Write(msg.Payload)
	kept := Message{ID: fmt.Sprintf("%s%x", setAsidePrefix, digest.Sum(nil)[:16]), Topic: "outbox.invalid", Payload: []byte{}}

	var lost []string
	keep := func(part string, change func(*Message)) {
		candidate := kept
		if change(&candidate); candidate.Validate() == nil {
			kept = candidate
		} else {
			lost = append(lost, part)
		}
	}
	keep(fmt.Sprintf("the topic %.300q", msg.Topic), func(m *Message) { m.Topic = msg.Topic })
	keep(fmt.Sprintf("the key %.300q", msg.Key), func(m *Message) { m.Key = msg.Key })
	names := slices.Sorted(maps.Keys(msg.Headers))
	if len(names) > maxHeaders {
		names, lost = names[:maxHeaders], append(lost, fmt.Sprintf("%d headers", len(names)-maxHeaders))
	}
	for _, name := range names {
		keep(fmt.Sprintf("the header %.64q", name), func(m *Message) {
			m.Headers = map[string]string{name: msg.Headers[name]}
			maps.Copy(m.Headers, kept.Headers)
		})
	}
	room := maxMessageBytes - kept.Size()
	if kept.Payload = append(kept.Payload, msg.Payload[:min(room, len(msg.Payload))]...); len(msg.Payload) > room {
		lost = append([]string{fmt.Sprintf("the payload past %d bytes", room)}, lost...)
	}

	why := fmt.Errorf("%s%w", arrivedAs(msg.ID), cause)
	if len(lost) > 0 {
		why = errors.Join(why, errors.New("(could not keep "+strings.Join(lost, ", ")+")"))
	}
	return Intake{Message: kept, SetAside: CleanErrorText(why.Error())}
}
