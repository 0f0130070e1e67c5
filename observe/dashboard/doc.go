// Package dashboard serves web pages that show what is stuck in an outbox or inbox,
// and why, and that can free it.
//
// A [Dashboard] is an [net/http.Handler]. Mount it under any prefix that ends in a
// slash, stripped or not. Its files are embedded, and its pages ask for nothing from
// elsewhere. A [FrontPage] puts any number of them behind one sign-in, worst first.
//
// By default it is read-only, and answers only on loopback. It shows payloads, so
// before you serve it on a network, give it a [Config.Token] or put it behind your own sign-in.
//
// # Access
//
// A sign-in sets a signed cookie that is valid on every replica for 12 hours, or until the token
// changes. The token is never taken from a URL, logged, or stored in the browser. Requests from
// other sites are refused, except for following a link, and changes are made only by POST. The
// content security policy allows only the dashboard's own files, and no framing. Markup in a
// message stays text, and control characters are escaped. The values of the headers
// Authorization, Proxy-Authorization, Cookie and X-Api-Key are hidden.
//
// # Actions
//
// Every action but the retry of one message, a pause and a resume is confirmed on a page that
// counts the messages. The action changes only those messages, and skips any whose status or error
// has changed since. Sending the form twice changes nothing more. A large action runs in steps of
// 500, and continues if the browser or a proxy drops the request. One confirmation covers up to two
// million messages, or as many as can be counted in 45 seconds.
//
// Any replica can act on a confirmation. Past 10,000 messages, a replica that did not make the count
// asks again if the selection has changed. Only the process that retried a message can tell that it
// has since been abandoned again with the same error.
//
// # Load on the store
//
// All viewers share one reading of a store; see [Config.SampleInterval]. A search is not cached,
// and is cut off after 20 seconds. A search by key or topic alone may read the whole store.
package dashboard
