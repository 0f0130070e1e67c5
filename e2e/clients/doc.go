// Package clients runs the Python and TypeScript clients' own suites against real servers
// and the binary, installs each as a user would, and runs examples/exchange under kills.
package clients
