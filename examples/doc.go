// Package examples holds complete programs, one in each directory. The tests here
// and in the e2e module run them on real servers.
package examples
