// Package cloudevents wraps a transport so that it sends CloudEvents 1.0 in
// binary mode: the payload stays the body, and the attributes become headers.
//
//	id               the message's ID
//	type             its topic, after Config.TypePrefix
//	source           Config.Source
//	time             when it was enqueued
//	partitionkey     its key, if it has one
//	datacontenttype  its Content-Type header, or Config.ContentType
//
// To add an attribute, or to set its own type, a message has a header such as "ce-subject",
// whatever the binding. A message whose headers would make an invalid event is abandoned.
//
// The [Binding] decides the names of the headers:
//
//	Binding            Prefix        Content type in            Values
//	HTTP               ce-           Content-Type               percent-encoded
//	NATS               ce-           ce-datacontenttype         percent-encoded
//	Kafka, Redis, AWS  ce_           content-type               unchanged
//	AMQP               cloudEvents_  the content-type property  unchanged
//
// Binary mode on NATS is newer than CloudEvents 1.0.2, and the AMQP binding is written for AMQP
// 1.0, not RabbitMQ's 0-9-1. Redis, SQS and SNS have no binding, so they borrow Kafka's names.
//
// The attributes count towards the broker's size limit. A replay keeps its id, so a consumer that
// drops duplicates by id drops the replay.
package cloudevents
