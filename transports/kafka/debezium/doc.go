// Package debezium lets an outbox take the place of Debezium's outbox event router.
//
// [Parse] reads a connector's configuration, and [Connector.Plan] says what a trigger on
// the connector's table must write to the outbox. The Kafka transport turns each such
// message into the record that Debezium would have produced. `evtoutbox adopt` does all
// of this, so only a store that adopts tables needs this package.
package debezium
