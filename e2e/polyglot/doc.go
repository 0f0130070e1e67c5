// Package polyglot runs examples/polyglot beside a Go producer, against the binary.
package polyglot
