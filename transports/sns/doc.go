// Package sns sends outbox messages to an Amazon SNS topic with a [Transport]. It uses
// aws-sdk-go-v2. To receive them, subscribe a queue to the topic and use the package sqs.
//
// On a FIFO topic the key is the message group, and SNS drops a retry. A standard topic keeps no
// order. The package awskit describes the encoding, batching and errors.
package sns
