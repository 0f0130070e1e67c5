// Package gorm tests that the PostgreSQL store joins the transactions of GORM and
// of lib/pq. It has only tests.
package gorm
