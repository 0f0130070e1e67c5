// Command binary is the evtoutbox command line with one store, and a transport of its own.
package main

import (
	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/relaycmd"
	sqlitedriver "github.com/evtoutbox/outbox/stores/sqlite/driver"
)

func main() {
	relaycmd.Main(sqlitedriver.Driver(), driverkit.Driver{
		Name: "a spool", Schemes: []string{"spool"}, Form: "spool:DIRECTORY", Syntax: driverkit.FilePath,
		Flags: []driverkit.Flag{{Name: "spool-suffix", Field: "Suffix", Usage: "`TEXT` to end each file's name with"}},
		OpenTransport: func(req driverkit.TransportRequest) (*driverkit.Transport, error) {
			transport, err := newSpool(req.URL.Path, req.Flags["spool-suffix"])
			return &driverkit.Transport{Transport: transport, Name: req.URL.Raw}, err
		},
	})
}
