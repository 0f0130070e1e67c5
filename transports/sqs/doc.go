// Package sqs sends outbox messages to an Amazon SQS queue with a [Transport], and moves them
// from a queue into an inbox with a [Receiver], including those that came through SNS. It uses
// aws-sdk-go-v2.
//
// On a FIFO queue the key is the message group, and SQS drops a retry. A standard queue keeps no
// order. The package awskit describes the encoding, batching and errors.
//
// # The queue's URL
//
// The region comes from the URL, or from the AWS configuration if the URL has none. Requests go
// to the configuration's BaseEndpoint if it has one, and otherwise to the URL's host.
//
// The binary takes an https:// URL for a queue only if its host is one of SQS's, including the
// FIPS, dual-stack, VPC, China and older forms. Any other host is a webhook. For a queue on any
// host, such as an emulator, write sqs://HOST/ACCOUNT/QUEUE.
package sqs
