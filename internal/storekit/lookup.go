package storekit

import "github.com/evtoutbox/outbox/evtoutbox"

// InOrderOf arranges what a Lookup found as its contract asks: one record for
// each distinct ID, in the order of the IDs.
func InOrderOf(ids []string, found []evtoutbox.Record) []evtoutbox.Record {
	places := make(map[string]int, len(found))
	for i := range found {
		places[found[i].ID] = i
	}
	records := make([]evtoutbox.Record, 0, len(found))
	for _, id := range ids {
		if i, ok := places[id]; ok {
			records = append(records, found[i])
			delete(places, id)
		}
	}
	return records
}
