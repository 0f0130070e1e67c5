package conformance

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

func registryCases() []storeCase {
	return []storeCase{
		{name: "recorded/replaces_its_own", run: replacesItsOwnRecord},
		{name: "recorded/any_text", run: func(s *scenario) {
			want := map[string]string{
				"id": `{"b": 1.0,  "a": "é語😀 \u0000 \\ ' $1 ? {outbox}"}`, "ID": `"$record"`, `$a'\"?%`: "{}",
				strings.Repeat("x", 63) + "1": `"` + strings.Repeat("long", 1<<18-1) + `"`, strings.Repeat("x", 63) + "2": "2",
			}
			want["id"+" "] = "[]" // Some collations ignore a space at the end.
			var records []string
			for id, record := range want {
				s.saveRelay(s.ctx, id, record, forever)
				records = append(records, record)
			}
			s.wantRelays(records...)
		}},
		{name: "recorded/ages", run: recordsAge},
		{name: "recorded/old_ones_are_deleted", run: oldRecordsAreDeleted},
		{name: "recorded/the_latest_of_too_many", long: true, run: func(s *scenario) {
			s.saveRelay(s.ctx, "m", `"oldest"`, forever)
			s.wait(moment)
			records := make([]string, evtoutbox.MaxPerRequest)
			for i := range records {
				records[i] = fmt.Sprint(i)
				s.saveRelay(s.ctx, "az"[i%2:][:1]+records[i], records[i], forever)
			}
			s.wantRelays(records...)
		}},
		{name: "recorded/racing_saves", run: func(s *scenario) {
			s.relays()
			// Each deletes the others' records, as relays do when they come back from a long outage.
			s.together(4, func(ctx context.Context, relay int) {
				for range 15 {
					s.saveRelay(ctx, fmt.Sprint("relay-", relay), "0", time.Microsecond)
				}
			})
			s.together(4, func(ctx context.Context, relay int) {
				s.saveRelay(ctx, fmt.Sprint("relay-", relay), fmt.Sprint(relay+1), forever)
			})
			s.wantRelays("1", "2", "3", "4")
		}},
		{name: "recorded/beside_an_open_transaction", overlaps: true, run: func(s *scenario) {
			s.relays()
			s.begin("tx").enqueue(note("open"))
			ctx, cancel := context.WithTimeout(s.ctx, s.patience)
			defer cancel()
			s.saveRelay(ctx, "a", "1", forever)
			s.saveRelay(ctx, "a", "2", forever)
			s.wantRelays("2")
		}},
		{name: "recorded/wakes_no_listener", run: savingWakesNoListener},
		{name: "recorded/shared_with_the_queues", run: func(s *scenario) {
			s.relays()
			queue := s.subscribe("all", "*")
			s.saveRelay(s.ctx, "a", `"copier"`, forever)
			queue.saveRelay(s.ctx, "b", `"sender"`, forever)
			s.wantRelays(`"copier"`, `"sender"`)
			queue.wantRelays(`"copier"`, `"sender"`)
		}},
	}
}

func (s *scenario) saveRelay(ctx context.Context, id, record string, keep time.Duration) {
	registry := abilityOf[evtoutbox.RelayRegistry](s)
	s.did("SaveRelay(%q, %.40s, %s)", id, record, keep)
	s.wantNoError("SaveRelay", s.retried("SaveRelay", func() error { return registry.SaveRelay(ctx, id, []byte(record), keep) }))
}

func (s *scenario) relays() []evtoutbox.StoredRelay {
	stored, err := abilityOf[evtoutbox.RelayRegistry](s).Relays(s.ctx)
	s.wantNoError("Relays", err)
	if stored.ReadOnly != "" {
		s.failExpecting("ReadOnly is empty, since the database takes writes", "%q", stored.ReadOnly)
	}
	return stored.Relays
}

// wantRelays compares what the records mean, so that a store may keep them in a JSON column.
func (s *scenario) wantRelays(want ...string) {
	meaning := func(record []byte) string {
		var value any
		if json.Unmarshal(record, &value) == nil {
			record, _ = json.Marshal(value)
		}
		return string(record)
	}
	var got, wanted []string
	for _, relay := range s.relays() {
		got = append(got, meaning(relay.Record))
	}
	for _, record := range want {
		wanted = append(wanted, meaning([]byte(record)))
	}
	s.wantSet("Relays returns", got, wanted...)
}

func replacesItsOwnRecord(s *scenario) {
	s.wantRelays()
	s.saveRelay(s.ctx, "a", `"a, first"`, forever)
	s.saveRelay(s.ctx, "b", `"b"`, forever)
	s.wantRelays(`"a, first"`, `"b"`)
	s.saveRelay(s.ctx, "a", `"a"`, forever)
	s.wantRelays(`"a"`, `"b"`)
	s.wantNothingReady(claimRequest{})
}

func recordsAge(s *scenario) {
	// The second round saves the same text, and must still count from then.
	for range 2 {
		before := time.Now()
		s.saveRelay(s.ctx, "a", "1", forever)
		after := time.Now()
		s.wait(span / 4)
		least := time.Since(after)
		relays := s.relays()
		most := time.Since(before)
		s.wantEqual("the number of records", len(relays), 1)
		if age := relays[0].Age; age < least-clockSlack || age > most+clockSlack {
			s.failExpecting(fmt.Sprintf("Age is from %s to %s, the time since the last save", least, most), "%s", age)
		}
	}
}

func oldRecordsAreDeleted(s *scenario) {
	// The first ID is new, and the second is not.
	for range 2 {
		s.saveRelay(s.ctx, "gone", `"gone"`, forever)
		s.wait(span / 4)
		s.saveRelay(s.ctx, "live", `"live"`, span/8)
		s.wantRelays(`"live"`)
	}
	s.saveRelay(s.ctx, "gone", `"gone"`, forever)
	s.wait(span / 4)
	s.saveRelay(s.ctx, "live", `"live"`, caseTimeout)
	s.wantRelays(`"gone"`, `"live"`)
}

// savingWakesNoListener allows a few wakes, since a listener may always wake without cause.
func savingWakesNoListener(s *scenario) {
	const saves = 6
	s.relays()
	listenCall := s.listen()
	defer listenCall.stop()
	woke := 0
	for i := range saves {
		before := listenCall.wakes.Load()
		s.saveRelay(s.ctx, "a", fmt.Sprint(i), forever)
		if s.wait(span / 10); listenCall.wakes.Load() > before {
			woke++
		}
	}
	if woke >= saves-1 {
		s.failExpecting("saving a record wakes no listener, or idle relays would keep each other busy", "a wake followed %d of %d saves", woke, saves)
	}
}
