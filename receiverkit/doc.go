// Package receiverkit has the parts that all receivers share. A
// receiver moves messages from a broker into an [evtoutbox.Inbox], and acknowledges
// each only once it is committed there.
//
// Make a [Receiver] with [New]. Give [Receiver.Run] a function that connects, fetches,
// turns each message into a [Delivery], and passes the batch to [Session.Store]. The kit
// reconnects, retries the inbox, sets invalid messages aside and shuts down. Where
// messages are pushed to you, as over HTTP, call [Receiver.Submit] instead.
//
// [Await], [Hedge] and [SilenceDetector] are for clients that hang when a link goes
// silent. A transport may use them too. The guide is docs/writing-a-receiver.md.
package receiverkit
