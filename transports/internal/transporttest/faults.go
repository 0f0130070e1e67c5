package transporttest

import "github.com/evtoutbox/outbox/internal/testkit"

// Hang returns a conformance harness's Hang for a destination behind the proxy.
func Hang(proxy *testkit.Proxy) func() func() {
	return func() func() {
		proxy.Swallow()
		return func() {
			proxy.Cut() // A swallowed connection never recovers.
			proxy.Restore()
		}
	}
}
