// Package webhook sends outbox messages as HTTP POST requests with a [Transport], and stores such
// requests in an inbox with a [Receiver]. Requests are signed as Standard Webhooks describes.
//
// The address comes from [Config], never from a message. To reach several endpoints, give each
// its own transport and route.
//
// The header webhook-id is the message's ID, with "%", "." and "~" percent-encoded, and with
// "~replay-N" added after a replay. The signature covers that header, the timestamp and the body.
//
// # Errors
//
// Any 2xx reply means that the message is published. These are permanent, so the relay abandons
// the message:
//   - The reply is 413 or 422.
//   - The message has an Authorization or Cookie header, or one that controls the request, such as
//     Host, Content-Length, Connection, Proxy-* or Webhook-*.
//
// These are outages, so the message waits and uses no retries. A Retry-After header in the reply
// delays that message for up to an hour.
//   - The reply is 429, 502, 503, 504, 509 or 529.
//   - A proxy cannot reach the endpoint: 407, 511, 521 to 523, 525 to 527, 530 or 599.
//   - There is no connection, the network has gone silent, or the TLS handshake fails.
//
// Anything else is retried until the message's retries run out: any other status, a redirect,
// no reply while the endpoint accepts new connections, or a header that [Config.Headers] sets too.
//
// A reply is read for at most 64 KiB and one second. A [ReplyError] quotes its first 256
// characters, unless it is compressed. The quote masks the URL's login, path and query, the
// configured headers, the signing secrets, and headers that your client adds. It masks them under
// JSON, URL and HTML escapes, in base64 or hex, and in any piece of 12 bytes or more.
//
// # Silent connections
//
// When no request has had a reply for a second, the transport opens a connection about once a
// second, and sends no request on it. If those go unanswered too, the network is silent, and the
// waiting requests are sent again as soon as it recovers.
//
// An endpoint with no free thread looks the same. If it stalls for three seconds and replies
// later, it gets the request twice. If that message stalls it again, no request is cancelled for a
// minute. An endpoint that accepts no connections is an outage, even if one message made it hang.
//
// HTTP/1.1 has no ping. So if one connection dies during a request while new ones work, that
// costs the message one publish timeout and one retry.
//
// # Requests at once
//
// The relay keeps to the transport's limit, so a message's timeout starts when its request does.
// A wrapper around the transport needs an Unwrap method, or the relay cannot see the limit. The
// transport then queues requests itself, for up to half of the publish timeout. A message that
// queued and then timed out uses no retry.
//
// HTTP/2 gets a connection for every 64 requests. If the server allows fewer streams than that,
// set [Config.MaxConnections] to its limit, or Go's client can delay part of a burst.
package webhook
