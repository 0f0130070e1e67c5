package dashboard

import (
	"net/url"
	"strings"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/inspect"
)

// selection is the messages that a page's address picks.
type selection struct {
	ID, Topic, Key string
	Status         evtoutbox.Status

	// Literal says that a * in the Topic stands for itself, and not for any text.
	Literal bool

	// Error is text to find in the last error. Exact, if set, is the digest of the whole
	// of it: one error may contain another, and may be too long for an address.
	Error, Exact string

	// InLine leaves out what has no place in its key's line. Stores have an index for it.
	InLine bool
}

const maxErrorInAddress = 200

func selectionOf(query url.Values) selection {
	return selection{
		// No stored ID, topic or key has a space at either end, and a pasted one often has.
		ID: strings.TrimSpace(query.Get("id")), Topic: strings.TrimSpace(query.Get("topic")), Key: strings.TrimSpace(query.Get("key")),
		Status: evtoutbox.Status(query.Get("status")), Error: query.Get("error"), Exact: query.Get("exact"),
		InLine: query.Get("line") != "", Literal: query.Get("literal") != "",
	}
}

func selectError(status evtoutbox.Status, text string) selection {
	return selection{Status: status, Error: strings.ToValidUTF8(text[:min(len(text), maxErrorInAddress)], ""), Exact: evtoutbox.ErrorDigest(text)}
}

func selectRecord(r evtoutbox.Record) selection {
	return selection{ID: r.ID, Status: r.Status}
}

// selectTopic picks a stored topic and no other.
func selectTopic(topic string) selection {
	return selection{Topic: topic, Literal: strings.Contains(topic, "*")}
}

// IsPattern reports whether the Topic stands for many.
func (s selection) IsPattern() bool { return !s.Literal && strings.Contains(s.Topic, "*") }

// IsWholeError reports whether the Error is all of the one that Exact stands for.
func (s selection) IsWholeError() bool {
	return s.Error != "" && evtoutbox.ErrorDigest(s.Error) == s.Exact
}

// Loosened is the selection with its Error as any part of the text, and its Topic as a pattern.
func (s selection) Loosened() selection {
	s.Exact, s.Literal = "", false
	return s
}

func (s selection) values() url.Values {
	values := url.Values{}
	for name, value := range map[string]string{"id": s.ID, "topic": s.Topic, "key": s.Key, "status": string(s.Status), "error": s.Error, "exact": s.Exact} {
		if value != "" {
			values.Set(name, value)
		}
	}
	if s.InLine {
		values.Set("line", "on")
	}
	if s.Literal {
		values.Set("literal", "on")
	}
	return values
}

func (s selection) filter() evtoutbox.Filter {
	filter := evtoutbox.Filter{Topic: s.Topic, Key: s.Key, ErrorContains: s.Error, ErrorDigest: s.Exact, InLine: s.InLine}
	if s.IsPattern() {
		filter.Topic, filter.TopicPattern = "", s.Topic
	}
	if s.IsWholeError() { // That spares a search for the text.
		filter.ErrorEquals = s.Error
	}
	if s.ID != "" {
		filter.IDs = []string{s.ID}
	}
	if s.Status != "" {
		filter.Statuses = []evtoutbox.Status{s.Status}
	}
	return filter
}

// request is the repair of exactly the selection.
func (s selection) request(action evtoutbox.Action) evtoutbox.RepairRequest {
	return evtoutbox.RepairRequest{Action: action, Filter: s.filter()}
}

// Link is the address of a page for the selection, with more names and values.
func (s selection) Link(page string, more ...string) string {
	values := s.values()
	for i := 0; i+1 < len(more); i += 2 {
		values.Set(more[i], more[i+1])
	}
	return "./" + address(page, values)
}

// command does the action to exactly the selection, unless that is InLine.
func (s selection) command(action evtoutbox.Action) inspect.Command {
	if s.ID != "" {
		return inspect.Command{Name: string(action), Args: []string{s.ID}}
	}
	flags := append([]string{"--status", string(s.Status)}, s.topicFlags("--topic-pattern")...)
	if s.Key != "" {
		flags = append(flags, "--key", s.Key)
	}
	switch {
	case s.IsWholeError():
		flags = append(flags, "--exact-error", s.Error)
	case s.Exact != "":
		flags = append(flags, "--error-digest", s.Exact)
	case s.Error != "":
		flags = append(flags, "--error", s.Error)
	}
	return inspect.Command{Name: string(action), Flags: flags}
}

func (s selection) topicFlags(forPattern string) []string {
	switch {
	case s.Topic == "":
		return nil
	case s.IsPattern():
		return []string{forPattern, s.Topic}
	}
	return []string{inspect.TopicFlag(s.Topic), s.Topic}
}

func address(page string, query url.Values) string {
	if len(query) == 0 {
		return page
	}
	return page + "?" + query.Encode()
}
