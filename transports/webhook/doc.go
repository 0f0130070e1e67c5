// Package webhook delivers outbox messages as HTTP POST requests, signed as
// Standard Webhooks describes.
//
// The address comes from [Config], never from a message. To reach several
// endpoints, give each its own transport and route.
//
// The reply decides what happens to the message:
//
//   - 2xx: it is delivered.
//   - 413 and 422: it is abandoned.
//   - 429, 502, 503, 504, a proxy's word that it cannot reach the endpoint, no
//     connection or a silent link: the endpoint is unavailable, which uses none of
//     the message's retry budget. Retry-After is heeded.
//   - Anything else, a redirect or no reply included: it is retried with backoff.
//
// At the other end, a [Receiver] verifies such requests and puts them into an inbox.
package webhook
