package evtoutbox

import (
	"regexp"
	"slices"
	"time"
)

// A relay that is killed leaves a record that counts as live for 40 seconds, so a crash loop
// leaves many. This file keeps those records from taking shares of a rate.

// confirmWithin is the time in which a relay that uses a rate notices a newer relay on its
// host, and saves its own record again to show that it has not been replaced.
const confirmWithin = 5 * time.Second

var processID = regexp.MustCompile(`:\d+$`)

// host is the part of the name that a restart keeps.
func (r *RelayRecord) host() string { return processID.ReplaceAllString(r.Name, "") }

// successorAge returns how long ago the first of the relays started that might be a restart of
// this one. Such a relay is on the same host, and started after this one's last report.
func (r *RelayRecord) successorAge(relays []RelayRecord) (age time.Duration, found bool) {
	for _, next := range relays {
		if next.ID != r.ID && next.Started.After(r.Reported) && next.host() == r.host() {
			age, found = max(age, time.Since(next.Started)), true
		}
	}
	return age, found
}

// withoutRestarted leaves out the relays that a restart has replaced. When in doubt it keeps
// a relay, because counting too few would exceed the rate.
func withoutRestarted(live []RelayRecord) []RelayRecord {
	shortLived := func(r RelayRecord) bool { return r.Reported.Sub(r.Started) < confirmWithin }
	crashLooping := map[string]bool{}
	for _, r := range live {
		if age, _ := r.successorAge(live); age > confirmWithin && shortLived(r) {
			crashLooping[r.host()] = true
		}
	}
	return slices.DeleteFunc(slices.Clone(live), func(r RelayRecord) bool {
		// A fast loop leaves several records within confirmWithin, so do not wait for each.
		age, found := r.successorAge(live)
		return age > confirmWithin || found && shortLived(r) && crashLooping[r.host()]
	})
}
