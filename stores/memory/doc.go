// Package memory is an outbox store, and an inbox, that live in the process's memory.
//
// It keeps every rule that the database stores keep, except that its messages
// end with the process. Use it in tests, where it also works under
// testing/synctest, and read it to learn what a store has to do: one mutex
// stands in for the database's transactions.
package memory
