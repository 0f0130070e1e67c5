// Package adopt has only tests. They run `evtoutbox adopt` on real databases, under writers,
// and cut over from a running Debezium.
package adopt
