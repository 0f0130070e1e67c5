// Package bridge holds what package evtoutbox offers to the binary, and to no other program.
package bridge

// PausedPatternPrefix marks a pattern among a store's paused topics, as in "pattern:orders.*".
// It is part of the stored format.
const PausedPatternPrefix = "pattern:"

// KeepRecord is the function keepRecord of package evtoutbox, which sets it. Its type cannot
// be written here, because that package imports this one.
var KeepRecord any
