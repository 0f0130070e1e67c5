package mongodb

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// List implements [evtoutbox.AdminStore].
func (s *table) List(ctx context.Context, req evtoutbox.ListRequest) (evtoutbox.Page, error) {
	return call(ctx, s, "list messages", func(ctx context.Context) (evtoutbox.Page, error) { return s.list(ctx, req, max(req.Limit, 1)) })
}

func (s *table) list(ctx context.Context, req evtoutbox.ListRequest, size int) (page evtoutbox.Page, err error) {
	after, err := placesAfter(req.After)
	if err != nil {
		return page, err
	}
	sel, err := s.selectBy(ctx, req.Filter)
	if err != nil {
		return page, err
	}
	places, err := s.fronts(ctx, sel, after, size+1)
	if err != nil {
		return page, err
	}
	if len(places) > size {
		places = places[:size]
		page.Next = places[size-1].String()
	}
	found, err := s.messages.find(ctx, idIndex, match(in("_id", column(places, func(p place) documentID { return p.id }))),
		doc("$unset", "payload"), set(doc("status", publicStatus())))
	slices.SortFunc(found, func(a, b bson.Raw) int { return placeOf(a).compare(placeOf(b)) })
	for _, stored := range found {
		// It can have changed, or been replaced, since its place was read.
		_, listed := slices.BinarySearchFunc(places, placeOf(stored), place.compare)
		if record := s.decodeRecord(stored, sel.held); listed && sel.wants(record.Status) {
			page.Records = append(page.Records, record)
		}
	}
	return page, err
}

// fronts merges the first places of each part.
func (s *table) fronts(ctx context.Context, sel selection, after bson.D, most int) (places []place, err error) {
	parts := sel.parts()
	if sel.isNarrow() {
		parts = []part{sel.whole()}
	}
	for _, p := range append(sel.inFlight(), parts...) {
		onlyPlace := project("_id", "seq")
		pipeline := []bson.D{sel.within(p), match(after), onlyPlace, sortBy(byWriting), limit(most)}
		if len(p.order) > 0 && p.order[0].Key == "seq" {
			pipeline = []bson.D{sel.within(p), match(after), sortBy(p.order), limit(most), onlyPlace}
		}
		found, err := s.messages.find(ctx, p.index, pipeline...)
		if places = append(places, column(found, placeOf)...); err != nil {
			return nil, err
		}
	}
	slices.SortFunc(places, place.compare)
	return slices.Compact(places), nil
}

// place is where a message stands in a list. The ID is for those that share a seq,
// as IDs that are marked as seen can.
type place struct {
	seq sequence
	id  documentID
}

func placeOf(message bson.Raw) place { return place{seqIn(message), idIn(message)} }

// compare agrees with the server, to which a string comes before an ObjectId.
func (p place) compare(other place) int {
	if p.seq != other.seq {
		return cmp.Compare(p.seq, other.seq)
	}
	return cmp.Or(cmp.Compare(p.id.kind, other.id.kind), cmp.Compare(p.id.String(), other.id.String()))
}

// String returns a page's Next.
func (p place) String() string {
	encoded, _ := bson.Marshal(join(doc("seq", p.seq.timestamp()), doc("_id", p.id))) // It always encodes.
	return base64.RawURLEncoding.EncodeToString(encoded)
}

// placesAfter matches the messages beyond a page's Next.
func placesAfter(next string) (bson.D, error) {
	if next == "" {
		return nil, nil
	}
	var last struct {
		Seq bson.Timestamp `bson:"seq"`
		ID  any            `bson:"_id"`
	}
	encoded, err := base64.RawURLEncoding.DecodeString(next)
	if err != nil || bson.Raw(encoded).Validate() != nil || bson.Unmarshal(encoded, &last) != nil || last.ID == nil {
		return nil, fmt.Errorf("%w: %.64q does not come from a page of this list", evtoutbox.ErrInvalidRequest, next)
	}
	after := doc("$expr", op("$gt", bson.A{op("$ifNull", "$seq", bson.Timestamp{}), "$_id"}, literal(bson.A{last.Seq, last.ID})))
	if last.Seq.IsZero() { // It bypassed the validator, and so may the next.
		return after, nil
	}
	return join(doc("seq", doc("$gte", last.Seq)), after), nil
}
