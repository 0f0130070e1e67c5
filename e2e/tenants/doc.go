// Package tenants runs the binary on a PostgreSQL schema for each of many tenants.
// Its benchmark measures what idle tenants cost, and what a busy one costs the others.
package tenants
