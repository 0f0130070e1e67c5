package inspect

import (
	"context"
	"slices"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// These bound the work, whatever the backlog.
const (
	maxKeys       = 10
	maxLineLength = 100
)

// BlockedKey is a key whose first message is abandoned or retrying.
type BlockedKey struct {
	Head evtoutbox.Record

	// Waiting is the number behind the head. With More, there are more than that.
	Waiting int
	More    bool
}

// BlockedKeys is the oldest of them. The zero value has none.
type BlockedKeys struct {
	Blocked []BlockedKey

	// MoreBlocked says that there may be others.
	MoreBlocked bool
}

// Find adds the keys whose first message the filter picks, while there is room.
func (b *BlockedKeys) Find(ctx context.Context, admin *evtoutbox.Admin, heads evtoutbox.Filter) error {
	heads.InLine = true
	failed, err := admin.List(ctx, evtoutbox.ListRequest{Filter: heads, Limit: maxKeys + 1})
	if err != nil {
		return err
	}
	b.MoreBlocked = b.MoreBlocked || failed.Next != ""
	for _, head := range failed.Records {
		if slices.ContainsFunc(b.Blocked, func(known BlockedKey) bool { return known.Head.Key == head.Key }) {
			continue
		}
		if len(b.Blocked) == maxKeys {
			b.MoreBlocked = true
			break
		}
		line, err := listLine(ctx, admin, head.Key, 1+maxLineLength)
		if err != nil {
			return err
		}
		if len(line.Records) > 0 && line.Records[0].ID == head.ID {
			b.Blocked = append(b.Blocked, BlockedKey{Head: head, Waiting: len(line.Records) - 1, More: line.Next != ""})
		}
	}
	return nil
}

// listLine returns the first messages in line on a key. A list, unlike a count, costs the same
// however long the line is.
func listLine(ctx context.Context, admin *evtoutbox.Admin, key string, limit int) (evtoutbox.Page, error) {
	return admin.List(ctx, evtoutbox.ListRequest{Filter: evtoutbox.Filter{Key: key, InLine: true}, Limit: limit})
}
