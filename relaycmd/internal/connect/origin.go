package connect

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// FileSuffix makes the name of the flag that reads a secret from a file.
const FileSuffix = "-file"

// Flag is the name of a setting, with no dashes before it.
type Flag string

// Origin knows how some settings were given, so that an error can name each as its
// reader wrote it. The zero value is for those that are all flags.
type Origin struct {
	// Section is where they begin in the file, if there is one.
	Section string

	// Places has the line of each key. It is empty for one that a flag or a variable set.
	Places map[string]string

	// Prefix is before each name, as for the alarm's destination.
	Prefix string
}

// Name returns a setting's flag, or its key in the file.
func (o Origin) Name(flag Flag) string {
	name, _ := o.find(flag)
	return name
}

func (o Origin) find(flag Flag) (name, place string) {
	key := o.Prefix + string(flag)
	place, given := o.Places[key]
	if !given {
		place, given = o.Places[key+FileSuffix]
	}
	if o.Section == "" || given && place == "" {
		return "--" + key, ""
	}
	return key, place
}

// Misuse returns an [ErrMisuse] in which each argument that is a [Flag] has its
// [Origin.Name]. It begins with the line of the first that has one.
func (o Origin) Misuse(format string, args ...any) error {
	var first string
	args = slices.Clone(args)
	for i, arg := range args {
		if flag, ok := arg.(Flag); ok {
			name, place := o.find(flag)
			args[i], first = name, cmp.Or(first, place)
		}
	}
	return &misuseError{place: cmp.Or(first, o.Section), text: fmt.Sprintf(format, args...)}
}

// Fields maps the fields of a library's configuration to their flags.
type Fields map[string]Flag

// OtherFields is the key of the flag to name for a field that has no flag.
const OtherFields = ""

// Blame turns an [evtoutbox.SettingError] into an [ErrMisuse] that names the flag. Any other error stays as it is.
func (o Origin) Blame(err error, fields Fields) error {
	bad, ok := errors.AsType[*evtoutbox.SettingError](err)
	if !ok {
		return err
	}
	// A field may have a path, as Routes[2].Topic does.
	if flag, ok := fields[bad.Field[strings.LastIndex(bad.Field, ".")+1:]]; ok {
		return o.Misuse("%s %s", flag, bad.Problem)
	}
	if flag, ok := fields[OtherFields]; ok {
		return o.Misuse("%s: %s %s", flag, bad.Field, bad.Problem)
	}
	return o.Misuse("%s %s", bad.Field, bad.Problem)
}

// ErrMisuse marks settings that are invalid, whatever the state of
// any file or server.
var ErrMisuse = errors.New("misuse")

// Misuse returns an error that is an [ErrMisuse] and has just the given text.
func Misuse(format string, args ...any) error { return Origin{}.Misuse(format, args...) }

type misuseError struct{ place, text string }

func (e *misuseError) Error() string {
	if e.place == "" {
		return e.text
	}
	return e.place + ": " + e.text
}

func (*misuseError) Is(target error) bool { return target == ErrMisuse }
