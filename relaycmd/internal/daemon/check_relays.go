package daemon

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/inspect"
	"github.com/evtoutbox/outbox/relaycmd/internal/display"
)

const (
	relaysPart = "relays"
	noRelayYet = "none is running, as far as the store knows, so nothing is delivered until one starts"
)

// ofRelays are the causes that are about the relays, and not about single messages.
var ofRelays = []inspect.Cause{
	inspect.StoreOutage, inspect.CrashLoop, inspect.NoRelay, inspect.NotCopied, inspect.Unserved, inspect.DestinationDown, inspect.NoRoute,
}

// examineRelays reports on the running relays. It only warns, since the check may be for the
// first deploy, or for the deploy that fixes them.
func (d *daemon) examineRelays(ctx context.Context, name string, store evtoutbox.Store) (findings []Finding) {
	registry, ok := evtoutbox.As[evtoutbox.RelayRegistry](store)
	admin, err := evtoutbox.NewAdmin(store, evtoutbox.AdminConfig{Logger: d.log})
	if !ok || err != nil {
		return nil
	}
	// No reader takes this for a relay's record, and each check replaces the last one's.
	if err := registry.SaveRelay(ctx, "check", []byte(`"check"`), 24*time.Hour); errors.Is(err, evtoutbox.ErrSetup) {
		findings = append(findings, Finding{name, "relay's record", Warning, "a relay with this login delivers, but status cannot see it, and it shares no rate limit: " + err.Error()})
	}
	found, err := inspect.Diagnose(ctx, admin, inspect.Options{})
	switch {
	case err != nil:
		return append(findings, Finding{name, relaysPart, Skipped, "the outbox could not be read: " + err.Error()})
	case found.FleetUnknown != "" && len(findings) > 0:
		return findings
	case found.FleetUnknown != "":
		return []Finding{{name, relaysPart, Warning, "their records cannot be read: " + found.FleetUnknown}}
	}

	troubles := slices.DeleteFunc(found.Findings, func(f inspect.Finding) bool { return !slices.Contains(ofRelays, f.Cause) })
	for _, f := range troubles {
		findings = append(findings, Finding{name, relaysPart, Warning, strings.TrimSpace(f.Summary + " " + f.Extent())})
	}
	switch live := len(found.Fleet.Live); {
	case len(troubles) > 0:
		return findings
	case live == 0:
		return append(findings, Finding{name, relaysPart, Warning, noRelayYet})
	default:
		return append(findings, Finding{name, relaysPart, Passed, fmt.Sprint("the store knows of ", display.Count(live, "relay"), " running, with no outage")})
	}
}
