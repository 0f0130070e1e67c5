// Package interop tests that other people's clients read what the transports
// send: kcat, the Standard Webhooks library and the CloudEvents SDK.
package interop
