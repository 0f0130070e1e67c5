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
// A message sets another attribute, or its own type, with a header such as
// "ce-subject", whatever the binding.
package cloudevents
