// Package awskit holds what the packages sqs and sns share: the encoding of messages, batching,
// and the handling of errors. A consumer that does not use the SQS receiver, such as a Lambda
// function, needs only [Decode]. The rest is exported for those two packages.
//
// # Encoding
//
// The body is the payload, and each header is a String attribute, with these exceptions:
//   - A payload that is binary, is all white space, or has a control character other than a tab or
//     a line end is sent as base64, with the attribute Outbox-Encoding set to "base64".
//   - An empty payload is sent as "-", with Outbox-Encoding set to "empty".
//   - Headers that exceed AWS's ten attributes, or have an empty value or a name that AWS refuses,
//     go into one JSON object in [AttributeHeaders]. Our own headers get attributes first, and
//     then ce_id, ce_source, ce_specversion and ce_type.
//
// # FIFO queues and topics
//
// The key is the message group. A key that has a space, is not ASCII or is over 128 characters is
// hashed. A message with no key gets a group to itself. A standard queue or topic gets no group,
// so fair queueing stays off.
//
// The deduplication ID is the message's ID and a digest of the message. So AWS drops a retry
// within five minutes, but delivers a replay, a different message with the same ID, and each
// subscription's copy. A wrapper that changes a header for each attempt, other than for W3C
// tracing, makes every retry a new message.
//
// # Batching
//
// Concurrent publishes share a request: up to ten, and up to 1 MiB on SQS or 256 KiB on SNS. A
// publish to an idle transport goes at once. Otherwise a batch waits up to 10 ms to fill. If AWS
// refuses a batch for something that one message may have caused, each is sent again alone.
//
// # Errors
//
// A message is abandoned if it is over the size limit, or gets InvalidMessageContents. If AWS
// calls a parameter of that one message invalid, it is retried until its retries run out.
// Everything else is an outage, so the message waits and uses no retries. That includes
// throttling, bad credentials, a missing permission, queue or topic, and KMS errors.
//
// The SDK's own retries are off. A request that has had no answer for four seconds fails, once
// the endpoint answers a new connection. On a slow network that limit grows to two minutes.
//
// Expired credentials are fetched again, unless they are in environment variables. The binary
// also notices a change to the shared credentials file. It takes a private CA from AWS_CA_BUNDLE,
// and refuses the --tls flags.
package awskit
