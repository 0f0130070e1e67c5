// Package sns delivers outbox messages to an Amazon SNS topic, through aws-sdk-go-v2.
//
// On a FIFO topic the key is the message group, and a retry is dropped as a copy. A standard
// topic keeps no order. Headers are message attributes. A payload or header that SNS cannot
// carry is encoded, which the package awskit can undo.
//
// To receive, subscribe a queue to the topic and use the receiver of the package sqs.
package sns
