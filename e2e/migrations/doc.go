// Package migrations has only tests, of how the binary fits the tools that its users have. They
// apply its files with goose, golang-migrate and Flyway, and give it other clients' connection strings.
package migrations
