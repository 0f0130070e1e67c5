// Package api has only tests. They compare the public packages with their records
// in testdata. It is a module of its own, so that apidiff stays out of users' builds.
//
// A record is the package's declarations as Go source, which a person can read and a
// type checker can load. Package compat says how to renew one.
package api
