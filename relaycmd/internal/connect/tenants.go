package connect

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/evtoutbox"
)

// ForTenant returns the settings of an outbox that these settings' pattern has found.
func (s StoreSettings) ForTenant(tenant driverkit.Tenant) StoreSettings {
	s.Table, s.tenant = cmp.Or(tenant.Table, s.Table), &tenant
	return s
}

func (s StoreSettings) applyTenant(driver driverkit.Driver, req *driverkit.StoreRequest) (err error) {
	if s.tenant == nil {
		return nil
	}
	maps.Copy(req.Flags, s.tenant.Flags)
	if s.tenant.URL != "" {
		req.URL, err = driverkit.ParseURL(s.tenant.URL, driver.Syntax)
	}
	return err
}

func hasPattern(driver driverkit.Driver, req driverkit.StoreRequest) bool {
	return driver.HasPattern != nil && driver.NewFinder != nil && driver.HasPattern(req)
}

// HasPattern reports whether the settings stand for many outboxes. It connects to nothing.
func (c Connector) HasPattern(settings StoreSettings) (bool, error) {
	driver, req, err := c.readStore(settings)
	return err == nil && hasPattern(driver, req), err
}

// Finder lists the tenants of a pattern.
type Finder struct {
	// Find returns them in the order of their names.
	Find func(ctx context.Context) ([]driverkit.Tenant, error)

	Close func()

	// Forget is as [Store.Forget].
	Forget func()
}

// NewFinder is for settings that have a pattern. The server need not be up.
func (c Connector) NewFinder(settings StoreSettings) (*Finder, error) {
	outboxes, err := c.newFinder(settings)
	if err != nil || !settings.EitherKind || settings.Inbox {
		return outboxes, err
	}
	settings.Table, settings.Inbox = settings.table(), true
	inboxes, err := c.newFinder(settings)
	if err != nil {
		return outboxes, nil //nolint:nilerr // The same settings were good for outboxes, so this store has no inboxes.
	}
	find := func(ctx context.Context) ([]driverkit.Tenant, error) {
		found, err := outboxes.Find(ctx)
		if err != nil {
			return nil, err
		}
		more, err := inboxes.Find(ctx)
		// Of two with one name, the first stays, so those with a table go first.
		more = slices.DeleteFunc(more, func(t driverkit.Tenant) bool { return t.Missing })
		found = append(more, found...)
		slices.SortStableFunc(found, func(a, b driverkit.Tenant) int { return cmp.Compare(a.Name, b.Name) })
		return slices.CompactFunc(found, func(a, b driverkit.Tenant) bool { return a.Name == b.Name }), err
	}
	return &Finder{Find: find, Close: func() { outboxes.Close(); inboxes.Close() }, Forget: outboxes.Forget}, nil
}

func (c Connector) newFinder(settings StoreSettings) (*Finder, error) {
	driver, req, err := c.readStore(settings)
	if err != nil {
		return nil, err
	}
	if !hasPattern(driver, req) {
		return nil, fmt.Errorf("%w: %s no longer has a pattern", evtoutbox.ErrSetup, settings.Origin.Name("store"))
	}
	forget := c.share(driver, &req)
	finder, err := driver.NewFinder(req)
	if err != nil {
		return nil, settings.blame(driver, err)
	}
	if finder == nil || finder.Find == nil {
		return nil, openedNothing(driver, "finder")
	}
	find := func(ctx context.Context) ([]driverkit.Tenant, error) {
		tenants, err := finder.Find(ctx)
		return slices.SortedFunc(slices.Values(tenants), func(a, b driverkit.Tenant) int { return cmp.Compare(a.Name, b.Name) }), err
	}
	return &Finder{Find: find, Close: closeSoon(finder.Close), Forget: forget}, nil
}

// Place is the same for two settings that surely name one table. It is never printed.
// Logins and parameters count, since they can lead to another schema or server.
func (c Connector) Place(settings StoreSettings) (string, error) {
	driver, req, err := c.readStore(settings)
	if err != nil {
		return "", err
	}
	address := req.URL
	maps.DeleteFunc(address.Query, func(name string, _ []string) bool { return secretParameter.MatchString(name) })
	names := []string{driver.Name, address.User.Username(), fullPath(driver, address), address.Query.Encode(), req.Table}
	for _, flag := range driver.Flags {
		if flag.Kind == driverkit.Text && !flag.RelayOnly {
			names = append(names, req.Flags[flag.Name])
		}
	}
	return fmt.Sprintf("%q %q", names, address.Hosts), nil
}

func fullPath(driver driverkit.Driver, address driverkit.URL) string {
	if driver.Syntax != driverkit.FilePath {
		return address.Path
	}
	path, _ := filepath.Abs(address.Path)
	if dir, err := filepath.EvalSymlinks(filepath.Dir(path)); err == nil {
		return filepath.Join(dir, filepath.Base(path))
	}
	return path
}

// MayOverlap is false if no tenant of one pattern can have the [Connector.Place] of one of the other.
func (c Connector) MayOverlap(one, other StoreSettings) bool {
	database := func(settings StoreSettings) (fixedPart string, err error) {
		driver, req, err := c.readStore(settings)
		name := fmt.Sprintf("%s %q %q %s\x00", driver.Name, req.URL.Hosts, req.URL.User.Username(), fullPath(driver, req.URL))
		fixedPart, _, _ = strings.Cut(name, "*")
		return fixedPart, err
	}
	a, errA := database(one)
	b, errB := database(other)
	return errA == nil && errB == nil && (strings.HasPrefix(a, b) || strings.HasPrefix(b, a))
}

// Pools lets the stores of one process share clients. The zero value is ready to use.
type Pools struct {
	bySecrets sync.Map // Of *driverkit.Clients.
}

// share gives the request the clients of all those with its secrets and files, so that a
// rotated one gets a new client. The driver tells URLs apart.
func (c Connector) share(driver driverkit.Driver, req *driverkit.StoreRequest) (forget func()) {
	if c.Pools == nil {
		return func() {}
	}
	secrets, files := secretsOf(req.URL), Files{}
	slices.Sort(secrets)
	files.addNamedBy(driver, req.URL)
	for _, flag := range driver.Flags {
		if value := req.Flags[flag.Name]; flag.Kind == driverkit.SecretURL && value != "" {
			address, _ := driverkit.ParseURL(value, driver.Syntax) // It has been parsed before.
			files.addNamedBy(driver, address)
		} else if flag.Kind != driverkit.Text {
			secrets = append(secrets, value)
		}
	}
	key := sha256.Sum256(fmt.Appendf(nil, "%q %q", secrets, files))
	clients, _ := c.Pools.bySecrets.LoadOrStore(key, new(driverkit.Clients))
	req.Clients, _ = clients.(*driverkit.Clients)
	return func() { c.Pools.bySecrets.CompareAndDelete(key, clients) }
}
