// Command sqlrelay is the evtoutbox binary, around this store and the webhook transport.
package main

import (
	"github.com/evtoutbox/outbox/relaycmd"
	webhook "github.com/evtoutbox/outbox/transports/webhook/driver"
)

func main() { relaycmd.Main(driver(), webhook.Driver()) }
