// Package dashboard serves web pages that show what is stuck in an outbox or inbox,
// and why, and that can free it.
//
// A [Dashboard] is an [net/http.Handler]. Mount it under any prefix that ends in a
// slash, stripped or not. Its files are embedded, and its pages ask for nothing from
// elsewhere. A [FrontPage] puts any number of them behind one sign-in, worst first.
//
// By default it is read-only, and answers only on loopback. It shows payloads, so
// before it goes further give it a [Config.Token], or put it behind your own sign-in.
// docs/dashboard.md has the details.
package dashboard
