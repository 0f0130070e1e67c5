package inspect

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/sleep"
)

// FingerprintSize is the number of bytes that [Counted] keeps for each message.
const FingerprintSize = 8

// Counted is the messages that were counted for a repair, each as it was then. It never
// changes, and the zero value has none.
type Counted struct {
	fingerprints []uint64 // Sorted.
	newest       time.Time
}

// fingerprint changes when a message's state does, and when another message takes its ID.
func fingerprint(r evtoutbox.Record) uint64 {
	if r.Status != evtoutbox.StatusAbandoned {
		// Otherwise a message that keeps failing would always change before the user could confirm.
		r.Attempts = evtoutbox.Attempts{}
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %q %d %d %d %q %q %q %d %d",
		r.ID, r.Topic, r.Key, r.Headers, r.Priority, r.CreatedAt.UnixMicro(), r.DeliverAfter.UnixMicro(),
		r.Status, r.Reason, r.LastError, r.Attempts, r.Replays))
	return binary.BigEndian.Uint64(sum[:])
}

func (c *Counted) add(r evtoutbox.Record) {
	c.fingerprints = append(c.fingerprints, fingerprint(r))
	if r.CreatedAt.After(c.newest) {
		c.newest = r.CreatedAt
	}
}

// CountedFrom counts records that have been read already.
func CountedFrom(records ...evtoutbox.Record) Counted {
	var c Counted
	for _, r := range records {
		c.add(r)
	}
	slices.Sort(c.fingerprints)
	return c
}

// Count reads what the request would repair, oldest first. It ends before the first
// message that accept refuses, which is also told how many it has accepted so far.
func Count(ctx context.Context, admin *evtoutbox.Admin, req evtoutbox.RepairRequest, accept func(r evtoutbox.Record, soFar int) bool) (Counted, error) {
	var c Counted
	req.DryRun = true
	_, err := repairUntil(ctx, admin, req, func(r evtoutbox.Record) (take, last bool) {
		if take = accept(r, c.Len()); take {
			c.add(r)
		}
		return take, !take
	})
	slices.Sort(c.fingerprints)
	return c, err
}

// AwaitUnique waits until no new message could have the fingerprint of a counted one. MongoDB keeps
// the time of writing only to the second, so call it before asking the user to confirm.
func (c Counted) AwaitUnique(ctx context.Context) {
	if c.Len() > 0 && c.newest.Nanosecond() == 0 {
		sleep.For(ctx, min(time.Until(c.newest.Add(time.Second)), time.Second))
	}
}

// Len is the number of messages.
func (c Counted) Len() int { return len(c.fingerprints) }

// Has reports whether the message was counted, and is as it was then.
func (c Counted) Has(r evtoutbox.Record) bool {
	_, found := slices.BinarySearch(c.fingerprints, fingerprint(r))
	return found
}

// Result is what came of repairing counted messages.
type Result struct {
	Done int

	// Left is the number of counted messages that had changed or gone. After an error
	// it is not known, and is zero.
	Left int

	// Others says that the request now picks messages that were not counted as they are.
	Others bool
}

// Repair applies the request to those of the messages that are still as they were counted.
func (c Counted) Repair(ctx context.Context, admin *evtoutbox.Admin, req evtoutbox.RepairRequest) (result Result, err error) {
	found := 0
	result.Done, err = repairUntil(ctx, admin, req, func(r evtoutbox.Record) (take, last bool) {
		if take = c.Has(r); take {
			found++
		} else {
			result.Others = true
		}
		return take, result.Others && found == c.Len()
	})
	if err == nil {
		result.Left = c.Len() - result.Done
	}
	return result, err
}

// repairUntil asks pick about each message of the request, until it says that one is the last.
func repairUntil(ctx context.Context, admin *evtoutbox.Admin, req evtoutbox.RepairRequest, pick func(evtoutbox.Record) (take, last bool)) (int, error) {
	listing, stop := context.WithCancel(ctx)
	defer stop()
	only, progress, ended := req.Only, req.Progress, false
	req.Only = func(r evtoutbox.Record) (take bool) {
		if !ended && (only == nil || only(r)) {
			take, ended = pick(r)
		}
		return take
	}
	req.Progress = func(done int) {
		if progress != nil {
			progress(done)
		}
		if ended { // The step that had the last one is complete.
			stop()
		}
	}
	done, err := admin.Repair(listing, req)
	if ended && ctx.Err() == nil && errors.Is(err, context.Canceled) {
		err = nil
	}
	return done, err
}

// Bytes is for [ParseCounted].
func (c Counted) Bytes() []byte {
	data, _ := binary.Append(nil, binary.BigEndian, c.fingerprints) // It always encodes.
	return data
}

// ParseCounted reads what Bytes returned. Compare its Digest to find out whether it is whole.
func ParseCounted(data []byte) Counted {
	c := Counted{fingerprints: make([]uint64, len(data)/FingerprintSize)}
	_, _ = binary.Decode(data, binary.BigEndian, c.fingerprints) // There is enough.
	return c
}

// Digest is the same in any process that counts the same messages in the same states.
func (c Counted) Digest() string {
	hash := sha256.New()
	for some := range slices.Chunk(c.fingerprints, 1024) {
		_ = binary.Write(hash, binary.BigEndian, some) // A hash takes everything.
	}
	return hex.EncodeToString(hash.Sum(nil)[:16])
}
