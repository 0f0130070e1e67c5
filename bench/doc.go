// Package bench compares the relay with other ways of doing its job, on the same
// servers in the same run. It is a module of its own, so that what it compares
// with stays out of the library's dependencies.
//
// Run it with `make bench`. docs/performance.md has the method and the figures.
//
// A run prints each turn as it ends, and writes last-run.json. The report merges that into
// published.json and draws the page's tables from it, so a partial run changes only its own rows.
//
// These variables adjust a run:
//
//   - BENCH_POSTGRES_URL: a database in which the user may create schemas, on a direct connection.
//     The slow flush is skipped without the right to set commit_delay.
//   - BENCH_MYSQL_URL, BENCH_MONGODB_URL: a server or replica set on which the user may create and
//     drop databases. MySQL's URL has one host, and MariaDB will do.
//   - BENCH_NATS_URL: a server with JetStream, on which the user may create streams.
//   - BENCH_SCALE: multiplies each backlog and duration. Rows from a scaled run say so.
//   - BENCH_ROUNDS: the number of rounds for every comparison.
//   - BENCH_ONLY: contenders' names, with commas between. Such a run writes no results file.
//   - BENCH_RESULTS: another path for the results file.
//
// On your own servers, the suite makes schemas, databases and streams whose names begin with
// evtoutbox_bench_, and removes them when it is done or interrupted. CPU times need Linux, and
// those of PostgreSQL and MySQL need the server on the same machine.
package bench
