package evtoutbox

import "fmt"

// SettingError is an [ErrSetup] about one field of a configuration. A program that has its
// own name for the setting, such as a flag, can print that name followed by Problem.
type SettingError struct {
	// Field is the name of the field, as in "MaxInFlight".
	Field string

	// Problem continues a sentence that begins with Field, and says what to do: "is -1;
	// make it positive". It contains no secret.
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

// SetupError is an [ErrSetup] that a server or its client reported. It keeps the remedy
// apart from the cause, so that a health page can show the remedy without quoting the
// server.
type SetupError struct {
	Cause error

	// Remedy says what to do. It contains no secret, and no text from a server.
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
