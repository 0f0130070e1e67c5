package config

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
	"github.com/evtoutbox/outbox/relaycmd/internal/spelling"
)

// tenantMark stands between the names of an entry and its tenant. No entry's name has it.
const tenantMark = ":"

var unsafeInName = regexp.MustCompile(`[^\w.-]+`)

// escapeName keeps different names apart, and makes each safe in a URL, a label and a log.
func escapeName(name string) string {
	return unsafeInName.ReplaceAllStringFunc(name, func(run string) (escaped string) {
		for _, b := range []byte(run) {
			escaped += fmt.Sprintf("~%02x", b)
		}
		return escaped
	})
}

// Tenants returns the outboxes that the entry's pattern has found, or the one that --outbox picks.
func (o *Outbox) Tenants(found []driverkit.Tenant) (all []*Outbox) {
	prefix := escapeName(o.Name) + tenantMark
	for _, tenant := range found {
		own := *o
		own.Name, own.Entry, own.Missing, own.Store = prefix+escapeName(tenant.Name), o.Name, tenant.Missing, o.Store.ForTenant(tenant)
		if o.picked == "" || o.picked == own.Name {
			all = append(all, &own)
		}
	}
	return all
}

// Expand puts the tenants of each entry that has a pattern in its place. A table that is
// named twice belongs to the first entry without a pattern, or else to the first with one.
// With an error, it still returns the outboxes of the other entries.
func Expand(ctx context.Context, connector connect.Connector, entries []*Outbox) ([]*Outbox, error) {
	var (
		all    []*Outbox
		faults []error
	)
	for _, entry := range entries {
		found, err := entry.Expand(ctx, connector)
		if err != nil && len(entries) > 1 {
			err = fmt.Errorf("outbox %s: %w", entry.Name, err)
		}
		all, faults = append(all, found...), append(faults, err)
	}
	owners := Owners(connector, all)
	return slices.DeleteFunc(all, func(o *Outbox) bool { return owners[o] != o }), errors.Join(faults...)
}

// Owners gives, for each outbox, the one of them that its table belongs to.
func Owners(connector connect.Connector, all []*Outbox) map[*Outbox]*Outbox {
	owners, byPlace := map[*Outbox]*Outbox{}, map[string]*Outbox{}
	for _, ofPattern := range []bool{false, true} {
		for _, o := range all {
			if (o.Entry != "") != ofPattern {
				continue
			}
			owners[o] = o
			if place, err := connector.Place(o.Store); err == nil {
				byPlace[place] = cmp.Or(byPlace[place], o)
				owners[o] = byPlace[place]
			}
		}
	}
	return owners
}

// Expand returns the entry's tenants, or the entry itself if it has no pattern.
func (o *Outbox) Expand(ctx context.Context, connector connect.Connector) ([]*Outbox, error) {
	isPattern, err := o.HasPattern(connector)
	if err != nil {
		return nil, err
	} else if !isPattern {
		return []*Outbox{o}, nil
	}
	pattern := o.Store
	pattern.EitherKind = pattern.EitherKind || o.picked != "" // As --table does, a tenant's name may name an inbox.
	finder, err := connector.NewFinder(pattern)
	if err != nil {
		return nil, err
	}
	defer finder.Close()
	found, err := finder.Find(ctx)
	if err != nil {
		return nil, fmt.Errorf("find the tenants: %w", err)
	}
	tenants := o.Tenants(found)
	if len(tenants) == 0 && o.picked != "" {
		var names []string
		for _, tenant := range found {
			names = append(names, escapeName(tenant.Name))
		}
		_, typed, _ := strings.Cut(o.picked, tenantMark)
		return nil, fmt.Errorf("%w: the pattern finds no outbox named %.200q (without --outbox, `evtoutbox status` lists them)%s", evtoutbox.ErrSetup, o.picked, spelling.Hint(typed, names))
	}
	return tenants, nil
}

// HasPattern reports whether the entry stands for many outboxes. It connects to nothing.
func (o *Outbox) HasPattern(connector connect.Connector) (bool, error) {
	isPattern, err := connector.HasPattern(o.Store)
	if err == nil && !isPattern && o.picked != "" {
		err = connect.Misuse("--outbox names a tenant after its colon, and that outbox has no pattern")
	}
	return isPattern, err
}
