// Package driverkit is the contract between the evtoutbox command line and a store or
// transport. A [Driver] owns an adapter's URL schemes, flags and opening. Give drivers
// to relaycmd.Main to build the binary around them.
//
// The binary does what all drivers would repeat. It parses the URL, takes each flag
// from the command line, a variable or the configuration file, masks secrets, and opens
// the adapter again when a secret's file changes.
package driverkit
