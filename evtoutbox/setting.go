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
