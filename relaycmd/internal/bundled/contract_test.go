package bundled_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/relaycmd/internal/cli"
	"github.com/evtoutbox/outbox/relaycmd/internal/drivertest"
)

// sink is the least that a transport's driver can be.
func sink() driverkit.Driver {
	return driverkit.Driver{
		Name: "sinks", Schemes: []string{"sink"}, Form: "sink:PATH", Syntax: driverkit.FilePath,
		OpenTransport: func(driverkit.TransportRequest) (*driverkit.Transport, error) {
			return &driverkit.Transport{Transport: evtoutbox.TransportFunc(func(context.Context, evtoutbox.ClaimedMessage) error { return nil })}, nil
		},
	}
}

func withFlags(driver driverkit.Driver, flags ...driverkit.Flag) driverkit.Driver {
	driver.Flags = flags
	return driver
}

// scratchStore has what demo needs.
func scratchStore() driverkit.Driver {
	return altered(drivertest.Memory(), func(s *driverkit.Store) {
		s.Store, s.Drop = migratedStore{s.Store}, func(context.Context, string) error { return nil }
	})
}

func TestAClashOfFlagsIsNamedBeforeAnyCommandRuns(t *testing.T) {
	t.Parallel()
	store, password := drivertest.Memory(), driverkit.Flag{Name: "password", Kind: driverkit.Secret}
	shouted := sink()
	shouted.Schemes = []string{"Sink"}
	for want, given := range map[string][]driverkit.Driver{
		`"sinks" has the flag "password"`:      {withFlags(store, password), withFlags(sink(), password)},
		`"sinks" has the flag "password-file"`: {store, withFlags(sink(), password, driverkit.Flag{Name: "password-file"})},
		`"sinks" has the flag "table"`:         {store, withFlags(sink(), driverkit.Flag{Name: "table"})},
		`"sinks" has the flag "topic"`:         {store, withFlags(sink(), driverkit.Flag{Name: "topic"})},
		`"sinks" has the flag "interval"`:      {store, withFlags(sink(), driverkit.Flag{Name: "interval"})},
		`"sinks" has the flag "routes"`:        {store, withFlags(sink(), driverkit.Flag{Name: "routes"})},
		`"memory" has the flag "lease"`:        {withFlags(store, driverkit.Flag{Name: "lease"})},
		`"Sink", which is not in lower case`:   {store, shouted},
	} {
		func() {
			defer func() { assert.Contains(t, recover(), want) }()
			cli.Commands(given...)
		}()
	}
}

func TestASharedFlagIsThereForEachDriverThatNeedsIt(t *testing.T) {
	t.Parallel()
	first := withFlags(drivertest.Memory(), driverkit.Flag{Name: "region", RelayOnly: true})
	first.Schemes = []string{"first"}
	b := build{t, []driverkit.Driver{first, withFlags(drivertest.Memory(), driverkit.Flag{Name: "region"})}}
	b.run(0, "status --store memory://a --region north")
}
