// Package awssuite has only tests: those of SQS and SNS that need a server. Here they share
// one emulator, and a user of one service does not get the other's client in go.sum.
package awssuite
