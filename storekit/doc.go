// Package storekit holds what every store would otherwise write for itself.
//
// The short way to a store is to implement [Database], a few plain operations on one
// table. [NewOutbox] and [NewInbox] make the rest of it: claims, batches, recovery,
// administration and handlers. To replace a method, embed the result and write your own.
//
// A store that is tuned to its database takes only the parts that it wants: [NewBatch]
// for the rules of a batch, [Choose] for what a claim takes, [Row] for statuses and
// their changes, [Format] for the checks of a stored format, and the helpers for
// headers and paging. The guide is docs/writing-a-store.md.
package storekit
