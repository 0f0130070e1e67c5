package connect

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/evtoutbox/outbox/driverkit"
)

// Drivers are those that the binary was built with.
type Drivers struct{ Stores, Transports Family }

// NewDrivers adds the transport "stdout:" to those given. It panics if a driver is invalid,
// since that is a mistake in the build.
func NewDrivers(stdout io.Writer, given ...driverkit.Driver) (d Drivers) {
	for _, driver := range append(slices.Clone(given), stdoutDriver(stdout)) {
		switch {
		case driver.Name == "" || driver.Form == "" || len(driver.Schemes) == 0:
			panic(fmt.Sprintf("relaycmd: the driver %q needs a Name, Schemes and a Form", driver.Name))
		case (driver.OpenStore == nil) == (driver.OpenTransport == nil):
			panic(fmt.Sprintf("relaycmd: the driver %q needs one of OpenStore and OpenTransport", driver.Name))
		case driver.OpenStore != nil:
			d.Stores.add(driver)
		default:
			d.Transports.add(driver)
		}
	}
	if len(d.Stores) == 0 {
		panic("relaycmd: none of the drivers is for a store")
	}
	return d
}

// Family is some drivers of stores, or some of transports.
type Family []driverkit.Driver

func (f *Family) add(driver driverkit.Driver) {
	for _, scheme := range driver.Schemes {
		if scheme != strings.ToLower(scheme) {
			panic(fmt.Sprintf("relaycmd: the driver %q has the scheme %q, which is not in lower case", driver.Name, scheme))
		}
		if slices.Contains(f.schemes(), scheme) {
			panic(fmt.Sprintf("relaycmd: the driver %q has the scheme %q, as an earlier one does", driver.Name, scheme))
		}
	}
	for _, flag := range driver.Flags {
		if slices.ContainsFunc(f.Flags(), func(other driverkit.Flag) bool { return other.Name == flag.Name && other.Kind != flag.Kind }) {
			panic(fmt.Sprintf("relaycmd: the driver %q has the flag %q, as an earlier one does, but of another kind", driver.Name, flag.Name))
		}
	}
	*f = append(*f, driver)
}

// Where returns the drivers that pass the test.
func (f Family) Where(passes func(driverkit.Driver) bool) Family {
	return slices.DeleteFunc(slices.Clone(f), func(d driverkit.Driver) bool { return !passes(d) })
}

// Without returns the drivers, less the flags that pass the test.
func (f Family) Without(passes func(driverkit.Flag) bool) Family {
	f = slices.Clone(f)
	for i := range f {
		f[i].Flags = slices.DeleteFunc(slices.Clone(f[i].Flags), passes)
	}
	return f
}

func (f Family) withScheme(scheme string) (driverkit.Driver, bool) {
	if at := slices.IndexFunc(f, func(d driverkit.Driver) bool { return slices.Contains(d.Schemes, scheme) }); at >= 0 {
		return f[at], true
	}
	return driverkit.Driver{}, false
}

// Taking returns the drivers that have the flag.
func (f Family) Taking(flag string) Family {
	return f.Where(func(d driverkit.Driver) bool { return takes(d, flag) })
}

func takes(driver driverkit.Driver, flag string) bool {
	return slices.ContainsFunc(driver.Flags, func(own driverkit.Flag) bool { return own.Name == flag })
}

// Flags returns each of the drivers' flags once, with a usage that says whose it is.
func (f Family) Flags() (all []driverkit.Flag) {
	beyondRelay := f.Without(func(flag driverkit.Flag) bool { return flag.RelayOnly })
	for i, driver := range f {
		for _, flag := range driver.Flags {
			if len(f[:i].Taking(flag.Name)) == 0 {
				flag.Usage = "for " + f.Taking(flag.Name).Names("or") + ": " + flag.Usage
				flag.RelayOnly = len(beyondRelay.Taking(flag.Name)) == 0
				all = append(all, flag)
			}
		}
	}
	return all
}

// TakesTLS reports whether any has a use for the --tls flags.
func (f Family) TakesTLS() bool {
	return slices.ContainsFunc(f, func(d driverkit.Driver) bool { return len(d.TLSSchemes) > 0 })
}

func (f Family) schemes() (all []string) {
	for _, driver := range f {
		all = append(all, driver.Schemes...)
	}
	return all
}

// Forms lists the drivers' URLs, for help and error texts.
func (f Family) Forms() string {
	return f.list("or", func(d driverkit.Driver) string { return d.Form })
}

// Names lists the drivers, with the word before the last.
func (f Family) Names(word string) string {
	return f.list(word, func(d driverkit.Driver) string { return d.Name })
}

func (f Family) list(word string, text func(driverkit.Driver) string) string {
	var list strings.Builder
	for i, driver := range f {
		if i > 0 && i == len(f)-1 {
			list.WriteString(" " + word + " ")
		} else if i > 0 {
			list.WriteString(", ")
		}
		list.WriteString(text(driver))
	}
	return list.String()
}
