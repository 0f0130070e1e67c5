package mysql

import "time"

// SetSlowScan sets how slow a scan must be to call for a floor, so that a test need not depend on the
// machine's speed.
func (s *Store) SetSlowScan(limit time.Duration) { s.floor.slowScan = limit }
