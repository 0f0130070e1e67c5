// Package debezium lets an outbox take the place of Debezium's outbox event router. To use it,
// run `evtoutbox adopt --debezium FILE`. Only a program that adopts tables itself imports it.
//
// [Parse] reads a connector's configuration, and [Connector.Plan] says what a trigger on the
// connector's table must write to the outbox. The Kafka transport turns each such message into
// the record that Debezium would have produced: the same topic, partition, key, value and
// headers. Writers may delete a row in the transaction that inserts it. Each message carries the
// settings that it was written under. The file's secrets are neither stored nor printed.
//
// # Supported settings
//
//   - The PostgreSQL and MySQL connectors of Debezium 3.7. Every table that table.include.list
//     matches is adopted, or only the one that --from names.
//   - Of the router: renamed columns, route.* with its regular expression, additional placement in
//     headers, the envelope or the partition, tombstones, JSON expansion, and the timestamp,
//     schema version and tracing columns.
//   - The String, ByteArray and BinaryData converters, and JSON with or without schemas.
//   - Columns of text, UUID, JSON, enum, integer, boolean, binary and timestamp types, but not
//     numeric, date, arrays or tinyint(1). A column that the router does not use may have any
//     type. As in Debezium, a column's default is sent in place of a NULL.
//
// Anything else is refused, with a line for each key or column. That includes a schema registry,
// another transform, a predicate, a ${...} in a key that affects records, lookaround or
// backreferences in a regular expression, column masks and filters, and a custom partitioner.
//
// # Differences from Debezium
//
//   - Debezium sends in commit order. A relay keeps order for each key, so two keys in one
//     partition may change places. A key spans topics, so order 42 waits behind customer 42.
//   - A bad row or a failing topic stops a connector. Here it holds up only its keys.
//   - A row may have 8 MiB, and its routed, key and placed columns about 24 KiB together.
//   - The Outbox- headers follow Debezium's. Outbox-Id is the event's ID if that is text or a UUID.
//   - __debezium.context.runId names the relay's process. If your Debezium sends no such headers,
//     add extended.headers.enabled=false to the file.
//   - The tracing column's traceparent, tracestate and baggage are always passed on. The relay's
//     own span is not part of that trace.
//   - Expanded objects of different shapes in one array keep every field, in order of
//     appearance. Debezium's vary from run to run.
//   - An envelope's schema is named after the row's own aggregate type, not an earlier row's.
//   - A time or binary value inside a MySQL JSON column is sent as MySQL prints it.
//   - A record with no key may go to a different partition.
//   - Rows from before the trigger was added are not sent.
//
// # Other relay features
//
// Any destination but Kafka gets the payload as it was written, with [SettingsHeader] and
// [ColumnsHeader]. --topic-prefix goes before the routed topic, and --kafka-key-header does not
// apply. CloudEvents and tracing add their headers, unless the record has one of the same name.
// With a route.topic.regex of your own, status, pause, routes and subscriptions know a message's
// topic by its aggregate type.
//
// A relay of the previous release would send these rows unconverted. PostgreSQL therefore refuses
// its claims while a table is adopted, or the table's rows are still in the outbox.
//
// If adopt cannot read MySQL's binary log position, wait for the position that SHOW BINARY LOG
// STATUS gives afterwards. Any later position is safe.
package debezium
