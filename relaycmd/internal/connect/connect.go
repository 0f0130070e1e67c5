// Package connect opens stores and transports through their drivers, from the settings of
// the binary. The settings are plain structs, so they may come from flags or from a file.
package connect

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/redact"
)

// Connector opens stores and transports.
type Connector struct {
	Drivers

	// Secrets is told of each secret that is read.
	Secrets *redact.Filter

	// Pools may be nil, and then each store has its own client.
	Pools *Pools

	Log *slog.Logger
}

// Address is a URL, with the values of the drivers' flags.
type Address struct {
	URL Secret

	// Options are by the flags' names. Those that are not set are missing, or zero.
	Options map[string]*Secret

	Origin Origin

	// kindOnly says that the URL is just a driver's scheme.
	kindOnly bool
}

// Option returns the place for a flag's value.
func (a *Address) Option(name string) *Secret {
	if a.Options == nil {
		a.Options = map[string]*Secret{}
	}
	if a.Options[name] == nil {
		a.Options[name] = new(Secret)
	}
	return a.Options[name]
}

func (a Address) option(name string) Secret {
	if value := a.Options[name]; value != nil {
		return *value
	}
	return Secret{}
}

func (a Address) isSet() bool {
	for _, value := range a.Options {
		if value.IsSet() {
			return true
		}
	}
	return a.URL.IsSet()
}

// HasWrittenSecret reports whether a secret of it stands in the configuration file.
func (a Address) HasWrittenSecret() bool {
	return a.URL.Written || slices.ContainsFunc(slices.Collect(maps.Values(a.Options)), func(s *Secret) bool { return s.Written })
}

// key is the same for equal settings, wherever they were given. It holds their secrets.
func (a Address) key() string {
	set := map[string]Secret{"": a.URL}
	for name, value := range a.Options {
		if value.IsSet() {
			set[name] = *value
		}
	}
	return fmt.Sprintf("%#v", set)
}

// request finds the driver for an address, whose URL is given by the flag. Its flags are only
// those that the URL sets. It leaves the options to readOptions, so that a missing file does not hide misuse.
func (c Connector) request(family Family, flag Flag, a Address) (driverkit.Driver, driverkit.Request, error) {
	driver, address, err := c.readURL(family, flag, a.URL, a.Origin)
	if a.kindOnly {
		driver, _ = family.withScheme(a.URL.Value)
		address, err = parsedURL{URL: driverkit.URL{Raw: a.URL.Value + ":", Scheme: a.URL.Value}}, nil
	}
	req := driverkit.Request{URL: address.URL, Flags: address.flags, Hide: c.Secrets.Add, Log: c.Log}
	if err != nil {
		return driver, req, err
	}
	if err := refuseTypos(driver, address.URL, flag, a.Origin); err != nil {
		return driver, req, err
	}
	// To ignore a setting could mean sending in the clear what was meant to be secured.
	for _, other := range family.Flags() {
		if a.option(other.Name).IsSet() && !takes(driver, other.Name) {
			return driver, req, a.Origin.Misuse("%s is only for %s; change %s, or unset the flag or its variable", Flag(other.Name), family.Taking(other.Name).Names("or"), flag)
		}
	}
	for name, inURL := range req.Flags {
		if given := a.option(name).Value; given != "" && given != inURL {
			return driver, req, a.Origin.Misuse("%s is %.64q, but %s names the %s %.64q; take one out, or make them the same", Flag(name), given, flag, name, inURL)
		}
	}
	return driver, req, nil
}

// readOptions adds the options to the flags that the URL sets.
func (c Connector) readOptions(driver driverkit.Driver, a Address, inURL map[string]string) (values map[string]string, err error) {
	values = map[string]string{}
	maps.Copy(values, inURL)
	for _, own := range driver.Flags {
		if value := a.option(own.Name); value.IsSet() {
			if values[own.Name], err = c.readOption(driver, own, value, a.Origin); err != nil {
				return nil, err
			}
		}
	}
	return values, nil
}

func (c Connector) readOption(driver driverkit.Driver, flag driverkit.Flag, value Secret, origin Origin) (string, error) {
	switch name := Flag(flag.Name); flag.Kind {
	case driverkit.File:
		content, err := readFile(origin.Name(name), value.Value)
		return string(content), err
	case driverkit.Secret:
		return c.Secret(name, value, origin)
	case driverkit.SecretList:
		list, err := c.Secret(name, value, origin)
		c.Secrets.Add(strings.Fields(list)...)
		return list, err
	case driverkit.SecretURL:
		_, address, err := c.readURL(Family{driver}, name, value, origin)
		return address.Raw, err
	case driverkit.SecretHeaders:
		return c.readHeaders(name, value, origin)
	default:
		return readChoices(flag, value.Value, origin)
	}
}

// fieldsOf maps the fields that a driver may blame. One that it does not know of, such as a
// database's name, came from the URL.
func fieldsOf(driver driverkit.Driver, url Flag) Fields {
	fields := Fields{}
	for _, flag := range driver.Flags {
		fields[flag.Name], fields[flag.Field] = Flag(flag.Name), Flag(flag.Name)
	}
	fields["URL"], fields[OtherFields] = url, url
	return fields
}

// lacks is the error of a command that needs what a driver has not provided.
func lacks(driver driverkit.Driver, ability, purpose string) error {
	return fmt.Errorf("%w: the driver for %s cannot %s, since it has no %s", errors.ErrUnsupported, driver.Name, purpose, ability)
}

func openedNothing(driver driverkit.Driver, wanted string) error {
	return fmt.Errorf("%w: the driver for %s returned neither a %s nor an error", evtoutbox.ErrSetup, driver.Name, wanted)
}

// closeSoon keeps a server that has gone silent from holding up an exit.
func closeSoon(closeClient func()) func() {
	if closeClient == nil {
		return func() {}
	}
	return func() {
		closed := make(chan struct{})
		go func() {
			defer close(closed)
			closeClient()
		}()
		select {
		case <-closed:
		case <-time.After(time.Second):
		}
	}
}
