// Package awskit holds what the transports for SQS and SNS share: the encoding of a message,
// batching, and the classes of errors. It links neither service's client.
//
// A consumer that does not use the SQS receiver, such as a Lambda function, needs only [Decode].
package awskit
