// Package sqs delivers outbox messages to an Amazon SQS queue, through aws-sdk-go-v2.
//
// On a FIFO queue the key is the message group, and a retry is dropped as a copy. A standard
// queue keeps no order. Headers are message attributes. A payload or header that SQS cannot
// carry is encoded, which the package awskit can undo.
//
// At the other end, a [Receiver] moves messages from a queue into an inbox, including those
// that came through SNS.
package sqs
