package dashboard

import (
	"crypto/sha256"
	"encoding/hex"
	"net/url"
	"strings"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/inspect"
)

// selection is the messages that a page's address picks.
type selection struct {
	ID, Topic, Key string
	Status         evtoutbox.Status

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
		InLine: query.Get("line") != "",
	}
}

func selectError(status evtoutbox.Status, text string) selection {
	return selection{Status: status, Error: strings.ToValidUTF8(text[:min(len(text), maxErrorInAddress)], ""), Exact: digest(text)}
}

func selectRecord(r evtoutbox.Record) selection {
	return selection{ID: r.ID, Status: r.Status}
}

func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:12])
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
	return values
}

// filter picks the selection, and with Exact perhaps more: see admits.
func (s selection) filter() evtoutbox.Filter {
	filter := evtoutbox.Filter{Topic: s.Topic, Key: s.Key, ErrorContains: s.Error, InLine: s.InLine}
	if s.ID != "" {
		filter.IDs = []string{s.ID}
	}
	if s.Status != "" {
		filter.Statuses = []evtoutbox.Status{s.Status}
	}
	return filter
}

func (s selection) admits(lastError string) bool {
	return s.Exact == "" || s.Exact == digest(lastError)
}

// request is the repair of exactly the selection.
func (s selection) request(action evtoutbox.Action) evtoutbox.RepairRequest {
	return evtoutbox.RepairRequest{Action: action, Filter: s.filter(), Only: func(r evtoutbox.Record) bool { return s.admits(r.LastError) }}
}

// Link is the address of a page for the selection, with more names and values.
func (s selection) Link(page string, more ...string) string {
	values := s.values()
	for i := 0; i+1 < len(more); i += 2 {
		values.Set(more[i], more[i+1])
	}
	return "./" + address(page, values)
}

// words pick the selection on a command line.
func (s selection) words() (words []string) {
	if strings.HasPrefix(s.ID, "-") {
		return []string{"--", shellWord(s.ID)}
	} else if s.ID != "" {
		return []string{shellWord(s.ID)}
	}
	for _, flag := range [...][2]string{{"--status", string(s.Status)}, {"--topic", s.Topic}, {"--key", s.Key}, {"--error", s.Error}} {
		if flag[1] != "" {
			words = append(words, flag[0], shellWord(flag[1]))
		}
	}
	return words
}

func shellWord(text string) string { return inspect.ShellWord(visible(text)) }

func address(page string, query url.Values) string {
	if len(query) == 0 {
		return page
	}
	return page + "?" + query.Encode()
}
