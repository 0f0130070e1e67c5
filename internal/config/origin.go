package config

import (
	"errors"
	"regexp"
	"strings"

	"github.com/evtoutbox/outbox/internal/connect"
)

// Origin knows where in the file some settings came from. The zero value is for
// those that are all flags.
type Origin struct {
	section string
	places  map[string]string // By key; empty for a flag or a variable.
}

var mentionedFlag = regexp.MustCompile(`--[a-z][a-z-]*`)

// Explain rewords an error that speaks of flags for someone who wrote keys in a
// file, and puts the line first. The error keeps its class.
func (o Origin) Explain(err error) error {
	if err == nil || o.section == "" {
		return err
	}
	var place string
	text := mentionedFlag.ReplaceAllStringFunc(err.Error(), func(flag string) string {
		key := strings.TrimPrefix(flag, "--")
		at, given := o.places[key]
		if !given {
			at, given = o.places[key+FileSuffix]
		}
		if given && at == "" {
			return flag
		}
		if place == "" {
			place = at
		}
		if _, known := o.places[key]; known || isKey(key) {
			return key
		}
		return flag
	})
	if !errors.Is(err, connect.ErrMisuse) {
		return &rewordedError{text, err}
	}
	if place == "" {
		place = o.section
	}
	return &rewordedError{place + ": " + text, err}
}

func isKey(name string) bool {
	return flagsOf(AddRelayFlags).Lookup(name) != nil
}

// ExplainAlarm is Explain for an error about the alarm's destination.
func (o Origin) ExplainAlarm(err error) error {
	if err == nil {
		return nil
	}
	return o.Explain(&rewordedError{mentionedFlag.ReplaceAllStringFunc(err.Error(), func(flag string) string {
		return "--" + AlarmPrefix + strings.TrimPrefix(flag, "--")
	}), err})
}

type rewordedError struct {
	text  string
	cause error
}

func (e *rewordedError) Error() string { return e.text }
func (e *rewordedError) Unwrap() error { return e.cause }
