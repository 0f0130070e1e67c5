package conformance

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/memory"
)

// relaySave is the arguments of SaveRelay.
type relaySave struct {
	id     string
	record []byte
	keep   time.Duration
}

// registryRig gives a rig a registry, behind switches.
type registryRig struct {
	*memory.Store

	onSave func(context.Context, *relaySave) error
	onList func(*evtoutbox.StoredRelays)
}

func (r *registryRig) SaveRelay(ctx context.Context, id string, record []byte, keep time.Duration) error {
	save := relaySave{id, record, keep}
	if err := r.onSave(ctx, &save); err != nil || save.record == nil {
		return err
	}
	return r.Store.SaveRelay(ctx, save.id, save.record, save.keep)
}

func (r *registryRig) Relays(ctx context.Context) (evtoutbox.StoredRelays, error) {
	stored, err := r.Store.Relays(ctx)
	r.onList(&stored)
	return stored, err
}

func withRegistry(change func(*rig, *registryRig)) func(*rig) {
	return func(r *rig) {
		registry := &registryRig{r.inner, func(context.Context, *relaySave) error { return nil }, func(*evtoutbox.StoredRelays) {}}
		r.unwrapped = registry
		change(r, registry)
	}
}

// withSave also passes what was last saved under the ID, or nil. A nil record is not saved.
func withSave(change func(save *relaySave, last []byte)) func(*rig) {
	return withRegistry(func(_ *rig, registry *registryRig) {
		saved := map[string][]byte{}
		registry.onSave = func(_ context.Context, save *relaySave) error {
			last := saved[save.id]
			saved[save.id] = save.record
			change(save, last)
			return nil
		}
	})
}

func withStoredRelays(change func(*evtoutbox.StoredRelays)) func(*rig) {
	return withRegistry(func(_ *rig, registry *registryRig) { registry.onList = change })
}

// apartQueues gives each queue a registry of its own.
type apartQueues struct{ *memory.Store }

func (s apartQueues) QueueOf(name string) (evtoutbox.Queue, error) {
	other, _ := memory.New(memory.Config{})
	if err := other.Subscribe(context.Background(), subscription{Name: name, Topic: "*"}); err != nil {
		return nil, err
	}
	return other.QueueOf(name)
}

func registryFaults() []storeFault {
	return []storeFault{
		{"a save only inserts", "recorded/replaces_its_own", withSave(func(save *relaySave, last []byte) {
			if last != nil {
				save.record = nil
			}
		})},
		{"each save adds a record", "recorded/replaces_its_own", withSave(func(save *relaySave, _ []byte) { save.id += string(save.record) })},
		{"relays' IDs ignore case", "recorded/any_text", withSave(func(save *relaySave, _ []byte) { save.id = strings.ToLower(save.id) })},
		{"relays' IDs are cut to a UUID", "recorded/any_text", withSave(func(save *relaySave, _ []byte) { save.id = save.id[:min(len(save.id), 36)] })},
		{"a record is cut to 64 KiB", "recorded/any_text", withSave(func(save *relaySave, _ []byte) { save.record = save.record[:min(len(save.record), 1<<16)] })},
		{"an unchanged record keeps its time", "recorded/ages", withSave(func(save *relaySave, last []byte) {
			if bytes.Equal(save.record, last) {
				save.record = nil
			}
		})},
		{"ages are in the wrong unit", "recorded/ages", withStoredRelays(func(stored *evtoutbox.StoredRelays) {
			for i := range stored.Relays {
				stored.Relays[i].Age /= 1000
			}
		})},
		{"only a new relay deletes old records", "recorded/old_ones_are_deleted", withSave(func(save *relaySave, last []byte) {
			if last != nil {
				save.keep = forever
			}
		})},
		{"records are deleted too soon", "recorded/old_ones_are_deleted", withSave(func(save *relaySave, _ []byte) { save.keep /= 1e6 })},
		{"the oldest records are listed", "recorded/the_latest_of_too_many", withRegistry(func(_ *rig, registry *registryRig) {
			saves := 0
			registry.onSave = func(_ context.Context, save *relaySave) error {
				if saves++; saves > evtoutbox.MaxPerRequest {
					save.record = nil
				}
				return nil
			}
		})},
		{"only a page of records is listed", "recorded/the_latest_of_too_many", withStoredRelays(func(stored *evtoutbox.StoredRelays) {
			stored.Relays = slices.Clip(stored.Relays[:min(len(stored.Relays), 100)])
		})},
		{"a writable store says it is read-only", "recorded/replaces_its_own", withStoredRelays(func(stored *evtoutbox.StoredRelays) { stored.ReadOnly = "off" })},
		{"saves that overlap fail", "recorded/racing_saves", withRegistry(func(_ *rig, registry *registryRig) {
			var saving sync.Mutex
			registry.onSave = func(context.Context, *relaySave) error {
				if !saving.TryLock() {
					return errors.New("duplicate key")
				}
				defer saving.Unlock()
				time.Sleep(moment)
				return nil
			}
		})},
		{"a save waits for producers", "recorded/beside_an_open_transaction", withRegistry(func(r *rig, registry *registryRig) {
			var open atomic.Bool
			withTx(func(*rig, Tx, *Tx) { open.Store(true) })(r)
			registry.onSave = func(ctx context.Context, _ *relaySave) error {
				if open.Load() {
					<-ctx.Done()
				}
				return ctx.Err()
			}
		})},
		{"a save wakes listeners", "recorded/wakes_no_listener", withRegistry(func(r *rig, registry *registryRig) {
			var listener atomic.Pointer[func()]
			r.listen = func(ctx context.Context, wake func()) error {
				listener.Store(&wake)
				return r.inner.Listen(ctx, wake)
			}
			registry.onSave = func(context.Context, *relaySave) error {
				(*listener.Load())()
				return nil
			}
		})},
		{"a queue has its own registry", "recorded/shared_with_the_queues", func(r *rig) { r.unwrapped = apartQueues{r.inner} }},
	}
}
