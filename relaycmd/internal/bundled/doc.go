// Package bundled has only tests, which run the command line with the bundled drivers.
// They are apart from the code so that a user's go.sum takes in no client through it.
package bundled
