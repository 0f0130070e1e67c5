// Package spec has only tests. They hold docs/spec.md to the code: each rule has
// tests of its name, and the statements and tables that it gives are true.
package spec
