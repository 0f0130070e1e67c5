// Package upgrade has only tests. They build the last release from the repository's
// history, and upgrade an outbox and an inbox under its running processes.
package upgrade
