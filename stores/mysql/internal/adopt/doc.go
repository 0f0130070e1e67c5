// Package adopt is `evtoutbox adopt` on MySQL and MariaDB. It forwards another table's rows to an
// outbox with a trigger named evtoutbox_forward_*, and with --sent-column marks them with another,
// evtoutbox_mark_*.
//
// MySQL has no deferred triggers, so a key's messages are in the order of their inserts. If two
// transactions each insert an event and then update the same order, the first to insert may be the
// second to get the lock. That is why writers must lock the business row before they insert.
//
// # Privileges
//
// The user who runs adopt needs TRIGGER, SELECT and LOCK TABLES on the table, and INSERT on the
// outbox. With a binary log, it needs SUPER or the server's log_bin_trust_function_creators. A
// hand-made table needs a primary key, and the user then also needs UPDATE or DELETE on the table,
// CREATE ROUTINE, and SELECT and LOCK TABLES on the outbox. Writers need no new privilege.
//
// The trigger runs as that user, so writers fail if the user is dropped. On MariaDB, privileges
// that the user has through a role do not count.
//
// # Locks
//
// Unsent rows are copied 2,000 at a time while writers run, and only the last under a lock. Finding
// them is quick if the old relay's index is still there. The script from --print copies them all
// under the lock. Behind a long transaction, adopt holds up writers for a second at a time, and
// gives up after a minute. With other flags, a second run replaces the forwarding without a gap.
//
// # Rows
//
// A binary payload is sent unchanged, and any other as MySQL prints it, in UTF-8. An ID or key of
// the type binary(16) is written as a UUID. A row that is inserted as already sent is not
// forwarded, and clearing a row's mark does not send it again. A trigger cannot delete from its own
// table, so with --delete-sent new rows stay until --undo deletes them.
//
// No value fails its writer's transaction. A row that breaks a message's limits shows as pending
// until a relay abandons it, with the reason "invalid". From a hand-made table, so does a row with
// a NULL topic or payload, or with the ID of a stored message. Its short columns become headers.
// The payload and each long column become messages of their own, in parts of 4 MiB.
//
// # Changing the table
//
// Adding or widening a column needs nothing. Run adopt again after you rename the table, or change
// the type or default of a forwarded column. If you rename or drop a forwarded column, or move the
// outbox to another database, writers fail until you run adopt again. A tool that swaps the table
// for a copy must copy its triggers too.
package adopt
