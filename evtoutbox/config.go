package evtoutbox

import "time"

const (
	defaultLease      = 30 * time.Second
	defaultSuspectGap = 2
)
