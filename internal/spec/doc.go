// Package spec has only tests. They hold docs/spec.md to the code: the statements and
// tables that it gives are true.
package spec
