package cli

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/inspect"
	"github.com/evtoutbox/outbox/relaycmd/internal/config"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
	"github.com/evtoutbox/outbox/relaycmd/internal/duration"
	"github.com/evtoutbox/outbox/relaycmd/internal/spelling"
)

var statuses = inspect.Statuses()

// filterFlags are the same for every command that picks messages.
type filterFlags struct {
	flags *pflag.FlagSet

	topic, exactTopic, topicPattern, key string
	errorText, exactError, errorDigest   string
	since, before                        string
	statuses                             []string
}

func addFilterFlags(all *pflag.FlagSet) *filterFlags {
	f, flags := &filterFlags{flags: all}, config.NewFlagSet()
	flags.StringVar(&f.topic, "topic", "", "the `TOPIC`; a * matches any text, dots included")
	flags.StringVar(&f.exactTopic, "exact-topic", "", "a `TOPIC` in which * is not a wildcard")
	flags.StringVar(&f.topicPattern, "topic-pattern", "", "a `PATTERN`, as for --topic; discard and cancel with --yes accept a * only here")
	flags.StringVar(&f.key, "key", "", "the exact ordering `KEY`")
	flags.StringArrayVar(&f.statuses, "status", nil, "a `STATUS`, or several separated by commas: "+oneOf(statuses))
	flags.StringVar(&f.errorText, "error", "", "`TEXT` that the last error contains; case matters")
	flags.StringVar(&f.exactError, "exact-error", "", "the whole `TEXT` of the last error")
	flags.StringVar(&f.errorDigest, "error-digest", "", "the last error's `DIGEST`, from status or the dashboard: the first 24 hex digits of its SHA-256")
	flags.StringVar(&f.since, "since", "", "written at or after this `TIME`: 2026-01-05T09:30:00Z, or 90m for that long ago")
	flags.StringVar(&f.before, "before", "", "written before this `TIME`")
	all.AddFlagSet(config.InSection("Filters, all of which a message must match", flags))
	return f
}

// given returns the filters that are in use.
func (f *filterFlags) given() []string {
	names := []string{"topic", "exact-topic", "topic-pattern", "key", "status", "error", "exact-error", "error-digest", "since", "before"}
	return slices.DeleteFunc(names, func(name string) bool { return !f.flags.Changed(name) })
}

func (f *filterFlags) filter(ids []string) (filter evtoutbox.Filter, err error) {
	// A script's unset variable must not widen what a command changes.
	for _, name := range f.given() {
		if f.flags.Lookup(name).Value.String() == "" {
			return filter, connect.Misuse("--%s is empty, which would match every message; give a value, or leave it out", name)
		}
	}
	if slices.Contains(ids, "") {
		return filter, connect.Misuse("an ID is empty")
	}
	topic := cmp.Or(f.topic, f.exactTopic, f.topicPattern)
	if topic != f.topic+f.exactTopic+f.topicPattern {
		return filter, connect.Misuse("give only one of --topic, --exact-topic and --topic-pattern")
	}
	filter = evtoutbox.Filter{IDs: ids, Topic: f.exactTopic, Key: f.key, ErrorContains: f.errorText, ErrorEquals: f.exactError, ErrorDigest: f.errorDigest}
	if f.exactTopic == "" {
		filter = inspect.WithTopic(filter, topic)
	}
	for _, list := range f.statuses {
		for typed := range strings.SplitSeq(list, ",") {
			status, known := spelling.Match(typed, statuses)
			if !known {
				return filter, connect.Misuse("--status must be %s%s", oneOf(statuses), spelling.Hint(typed, statuses))
			}
			filter.Statuses = append(filter.Statuses, status)
		}
	}
	if filter.Since, err = parseTime("--since", f.since, past); err != nil {
		return filter, err
	}
	if filter.Before, err = parseTime("--before", f.before, past); err != nil {
		return filter, err
	}
	if f.since != "" && f.before != "" && !filter.Since.Before(filter.Before) {
		return filter, connect.Misuse("--since must be earlier than --before, as in --since 2h --before 1h")
	}
	return filter, nil
}

// oneOf joins words as in "a, b or c".
func oneOf[Word ~string](words []Word) string {
	var text strings.Builder
	for i, word := range words {
		switch {
		case i == 0:
		case i == len(words)-1:
			text.WriteString(" or ")
		default:
			text.WriteString(", ")
		}
		text.WriteString(string(word))
	}
	return text.String()
}

// direction says which way from now a duration counts.
type direction int

const (
	past   direction = -1
	future direction = 1
)

// parseTime refuses a time with no zone, which the writer and this machine may read
// differently. No text is the zero time.
func parseTime(name, text string, towards direction) (time.Time, error) {
	if text == "" {
		return time.Time{}, nil
	}
	if span, err := duration.Parse(text); err == nil && span >= 0 {
		return time.Now().Add(span * time.Duration(towards)), nil
	}
	text = strings.Replace(strings.ToUpper(text), " ", "T", 1)
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05Z0700", "2006-01-02T15:04:05Z07"} {
		if at, err := time.Parse(layout, text); err == nil {
			return at, nil
		}
	}
	return time.Time{}, connect.Misuse("%s must be a time with its zone, such as 2026-01-05T09:30:00Z, or a duration with a unit, such as 90m or 3d", name)
}
