package evtoutbox

import "fmt"

// SettingError is an [ErrSetup] that one field of a configuration is to blame for.
// A program that has its own name for the setting, such as a flag, can put that
// name before Problem.
type SettingError struct {
	// Field is the name of the field, as in "MaxInFlight".
	Field string

	// Problem reads on from that name, and gives the remedy: "is -1; make it positive".
	// It holds no secret.
	Problem string
}

// BadSetting returns a [SettingError] whose Problem is formatted as by [fmt.Sprintf].
func BadSetting(field, format string, args ...any) error {
	return &SettingError{Field: field, Problem: fmt.Sprintf(format, args...)}
}

// Error names the field, and says what is wrong with it.
func (e *SettingError) Error() string { return fmt.Sprintf("%v: %s %s", ErrSetup, e.Field, e.Problem) }

// Unwrap returns [ErrSetup].
func (e *SettingError) Unwrap() error { return ErrSetup }

// SetupError is an [ErrSetup] that a server or a client reported. It keeps their words
// apart from ours, so that a page which must quote no server can still give the remedy.
type SetupError struct {
	Cause error

	// Remedy holds no secret, and nothing that a server said.
	Remedy string
}

// BadSetup returns a [SetupError] whose Remedy is formatted as by [fmt.Sprintf].
func BadSetup(cause error, format string, args ...any) error {
	return &SetupError{Cause: cause, Remedy: fmt.Sprintf(format, args...)}
}

// Error gives the cause, and then the remedy.
func (e *SetupError) Error() string { return fmt.Sprintf("%v: %v; %s", ErrSetup, e.Cause, e.Remedy) }

// Unwrap returns [ErrSetup] and the cause.
func (e *SetupError) Unwrap() []error { return []error{ErrSetup, e.Cause} }
