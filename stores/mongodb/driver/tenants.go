package driver

import (
	"context"
	"net/url"
	"strings"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/storekit"
	"github.com/evtoutbox/outbox/stores/mongodb"
)

func hasPattern(req driverkit.StoreRequest) bool {
	return strings.Contains(req.URL.Path+req.Table, "*")
}

func newFinder(req driverkit.StoreRequest) (*driverkit.Finder, error) {
	manyDatabases := strings.Contains(req.URL.Path, "*")
	if manyDatabases && logsInToItsDatabase(req.URL) {
		// A pattern is no database to log in to, so this is the default for a URL that names none.
		source := "admin"
		if mechanism := strings.ToUpper(option(req.URL, "authMechanism")); mechanism != "" && !strings.HasPrefix(mechanism, "SCRAM") {
			source = "$external"
		}
		address, query, _ := strings.Cut(req.URL.Raw, "?")
		var err error
		if req.URL, err = driverkit.ParseURL(address+"?"+strings.TrimPrefix(query+"&authSource="+source, "&"), driverkit.HostAndPath); err != nil {
			return nil, err
		}
	}
	db, err := connect(req)
	if err != nil {
		return nil, err
	}
	find, err := mongodb.TenantFinder(db.Client(), req.URL.Path, req.Table)
	if err != nil {
		db.close()
		return nil, err
	}
	kind := storekit.KindOutbox
	if req.Inbox {
		kind = storekit.KindInbox
	}
	return &driverkit.Finder{Close: db.close, Find: func(ctx context.Context) (tenants []driverkit.Tenant, err error) {
		found, err := find(ctx)
		for _, each := range found {
			if each.Kind != "" && each.Kind != kind {
				continue
			}
			tenant, names := driverkit.Tenant{Table: each.Collection, Missing: each.Kind == ""}, []string{}
			if manyDatabases {
				tenant.URL, names = withDatabase(req.URL, each.Database), append(names, each.Database)
			}
			if strings.Contains(req.Table, "*") {
				names = append(names, each.Collection)
			}
			tenant.Name = strings.Join(names, ".")
			tenants = append(tenants, tenant)
		}
		return tenants, err
	}}, nil
}

// clientURL is the same for the databases of one cluster, unless the login is each one's own.
func clientURL(u driverkit.URL) string {
	if logsInToItsDatabase(u) {
		return u.Raw
	}
	return withDatabase(u, "")
}

func logsInToItsDatabase(u driverkit.URL) bool { return u.User != nil && option(u, "authSource") == "" }

// option ignores case, as the client does.
func option(u driverkit.URL, name string) string {
	for given := range u.Query {
		if strings.EqualFold(given, name) {
			return u.Query.Get(given)
		}
	}
	return ""
}

// withDatabase is given a URL that names one.
func withDatabase(u driverkit.URL, database string) string {
	address, query, hasQuery := strings.Cut(u.Raw, "?")
	login, _, _ := strings.Cut(strings.TrimPrefix(address, u.Scheme+"://"), "/")
	address = u.Scheme + "://" + login + "/" + url.QueryEscape(database)
	if hasQuery {
		address += "?" + query
	}
	return address
}
