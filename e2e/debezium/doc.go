// Package debezium gives the same inserts to real Debezium and to `evtoutbox adopt` with a
// relay, and compares their records byte for byte. `make debezium` runs every configuration.
package debezium
