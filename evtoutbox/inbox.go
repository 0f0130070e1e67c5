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

// Inbox is the receiving side's [Store]. Receivers put what a broker delivers into
// it, and a [Relay] takes it from there to a [Handler], in order per key and with
// the same retries as in an outbox. "Published" then means processed.
type Inbox interface {
	// Receive stores the messages, in order, and commits before it returns. So
	// after a nil error the broker can be told that they have arrived, and after any
	// other they can be received again. A message's contents never cause an error:
	// one that cannot be processed is set aside.
	Receive(ctx context.Context, msgs ...Message) ([]Arrival, error)
}

// Handler processes a message in a transaction that also marks it done. An inbox
// makes a [Transport] of it. What it writes through tx commits exactly once, with
// that mark. Anything else that it does may happen again.
//
// It must neither commit nor roll back. To have that done, it returns an error,
// which is classified as a transport's is.
type Handler[Tx any] func(ctx context.Context, tx Tx, msg ClaimedMessage) error

// Arrival says what [Inbox.Receive] did with one message.
type Arrival struct {
	// ID is the one that it is stored under: its own, unless it was set aside.
	ID string

	State ArrivalState
}

// ArrivalState is what an inbox knew of a message when it arrived. A later release
// may add more.
type ArrivalState string

const (
	// ArrivalNew is a message that was not known, and is now stored.
	ArrivalNew ArrivalState = "new"

	// ArrivalWaiting is a copy of one that is stored and not yet processed.
	ArrivalWaiting ArrivalState = "waiting"

	// ArrivalProcessed is a copy of one that has been processed.
	ArrivalProcessed ArrivalState = "processed"

	// ArrivalAbandoned is a copy of one that was given up.
	ArrivalAbandoned ArrivalState = "abandoned"

	// ArrivalSetAside is a message that is not valid, or whose ID is stored with
	// another topic or key. It is kept under an ID that begins with "set-aside-",
	// abandoned with [ReasonInvalid], and holds its key if it has a valid one. For
	// a conflict, its place on that key is after the other messages of the same call.
	ArrivalSetAside ArrivalState = "set_aside"
)

// Intake is a valid message for an inbox to insert.
type Intake struct {
	Message

	// SetAside, unless empty, has the message stored as abandoned, with
	// [ReasonInvalid] and this as its last error.
	SetAside string
}

// ReceiveWith is all of an inbox's Receive but the database's part, which is insert.
//
// Insert is given messages with distinct IDs. It durably stores, in order, those
// whose IDs are not stored, and returns a record for each of the others, with at
// least ID, Topic, Key and Status. Of concurrent inserts of one ID, exactly one
// stores it. If it fails part of the way, no message may have been stored without
// those before it.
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
			// Quoted here, the other message's key would outlast its erasure.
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

// SeenTopic is the topic of the records that an inbox keeps for consumers that
// only mark IDs as seen.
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

// arrivedAs begins the error of a message that was set aside, and is how its ID finds it.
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
