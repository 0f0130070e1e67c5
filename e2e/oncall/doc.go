// Package oncall stages what goes wrong in production with the real binary. It requires the cause
// in one status and on the dashboard's first page within a minute, and pastes the remedy into a shell.
package oncall
