// Package adopt is `evtoutbox adopt` on PostgreSQL. It forwards another table's rows to an outbox,
// with the deferred trigger evtoutbox_forward and two functions beside the outbox. Because the
// trigger is deferred, a key's messages are in commit order if its writers lock the business row
// at any point. Within one transaction, forwarded rows come after messages enqueued directly.
//
// # Privileges
//
// The user who runs adopt must own both tables, or be a member of their owners, and needs CREATE on
// the outbox's schema. For a hand-made table, the outbox's owner needs SELECT on it, and UPDATE or
// DELETE. Writers need no new privilege.
//
// The trigger runs as the outbox's owner. Whoever may alter the table can run code as that role,
// so it should not be a superuser.
//
// # Locks
//
// Unsent rows are copied 2,000 at a time while writers run, and only the last under a lock. Finding
// them is quick if the old relay's index is still there. The script from --print copies them all
// under the lock. Behind a long transaction, adopt holds up writers for 0.3 seconds at a time, and
// gives up after a minute. With other flags, a second run replaces the forwarding without a gap.
//
// # Rows
//
// A binary payload is sent unchanged, and any other as PostgreSQL prints it, in UTF-8. A row that
// is inserted as already sent is not forwarded, and clearing a row's mark does not send it again.
//
// No value fails its writer's transaction. A row that breaks a message's limits is stored as
// abandoned, with the reason "invalid" and the whole row as JSON for its payload. From a hand-made
// table, so is a row with a NULL topic or payload, or with the ID of a stored message. A retry
// abandons it again.
//
// # Limits
//
//   - Adopt a partitioned table by its own name, and later partitions are forwarded too. A table
//     with inheritance children is refused.
//   - A writer that runs SET CONSTRAINTS ALL IMMEDIATE is forwarded at its insert, so it must lock
//     the business row first.
//   - A writer with session_replication_role = replica, such as logical replication, is not forwarded.
//   - A transaction cannot TRUNCATE or alter the table after it has inserted a row.
//   - The commit of a PREPARE TRANSACTION wakes no relay, so its message waits for the next poll.
//
// # Changing the table
//
// Adding or widening a column needs nothing. Run adopt again after you rename the table, or change
// the type or default of a forwarded column. Do so at once after you rename the outbox's schema,
// because writers fail until then. If you rename or drop a forwarded column first, every new row
// is stored as abandoned. A tool that swaps the table for a copy must copy its triggers too.
package adopt
