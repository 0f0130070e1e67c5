// Package config gathers the settings of the evtoutbox binary from a YAML file, with
// variables and flags over it.
//
// Each setting is declared once, as a flag, and the file's keys are the flags' names.
// Reading a file is setting those flags, outbox by outbox and route by route.
package config
