// Package storekit holds what the bundled stores share among themselves. What
// an outside store needs is in package evtoutbox.
package storekit
