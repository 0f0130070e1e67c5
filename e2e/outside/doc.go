// Package outside has only tests. They use the library as its users do: from a module
// of their own, and with code that was written for the last release.
//
// Go downloads whatever those modules need and its cache lacks.
package outside
