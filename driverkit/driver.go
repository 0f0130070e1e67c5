package driverkit

import (
	"log/slog"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/transports/cloudevents"
)

// ClientName is what a driver should tell its server that the program is called.
const ClientName = "evtoutbox"

// Driver opens a store or a transport from a URL. It needs a Name, Schemes, a Form, and
// either OpenStore or OpenTransport. The rest is optional.
//
// An Open that fails must close what it has opened. A value beside its error is ignored.
//
// To refuse a setting, return an [evtoutbox.SettingError] whose field is "URL", a flag's
// Name or its Field. The binary names the flag or the file's line, and exits with 2.
// Any other [evtoutbox.ErrSetup] is a mistake in set-up too, and other errors are retried.
// No error may quote the URL. An ErrSetup that quotes a server must be an
// [evtoutbox.SetupError], since /readyz shows the whole text of any other ErrSetup.
type Driver struct {
	// Name is for people, as in "PostgreSQL".
	Name string

	// Schemes are in lower case. No two stores, or two transports, may share one.
	Schemes []string

	// Recognizes claims a URL ahead of the driver that has its scheme, as for a service whose
	// own addresses begin with https. It is given the whole text, which may hold a password.
	Recognizes func(url string) bool

	// Translate turns a connection string, as some other tool writes it, into a URL with one of
	// Schemes. It returns no URL for a text that it does not know. It is given each text that has
	// one of Schemes, and each that no driver has claimed. The flags are those of the driver's
	// that the text sets, such as a schema. The binary refuses a flag that differs.
	Translate func(text string) (url string, flags map[string]string, err error)

	// Form shows the URL in help and error texts, as in "postgres://HOST/DATABASE".
	Form   string
	Syntax Syntax

	// Flags are refused when the URL is another driver's.
	Flags []Flag

	// Parameters are names that the URL's query may have. Any other goes to the driver too, unless it
	// is within a letter or two of one of these: that is refused as a typo, which a client might ignore.
	Parameters []string

	// Files returns the paths that the client reads because of a URL, each with the name
	// of the parameter that gives it. The adapter is opened again when one changes.
	Files func(URL) map[string]string

	// Classify is given any error, and returns the zero value if it is not the client's.
	Classify func(error) Cause

	// OpenStore must not wait for the server, or change anything in it.
	OpenStore func(StoreRequest) (*Store, error)

	// Migrations returns a script for each version of the stored format, for
	// `migrate --print`. It connects to nothing. It is also called before OpenStore, so
	// that a bad name is refused before a file is made.
	Migrations func(StoreRequest) ([]string, error)

	// SubscriptionScript returns what [evtoutbox.SubscriptionStore.Subscribe] would run, for
	// `migrate --print`. It connects to nothing.
	SubscriptionScript func(StoreRequest, evtoutbox.Subscription) (string, error)

	// Statements says that those scripts are SQL, which `migrate --print --format` needs. It cuts
	// one into parts that a client of database/sql can each run in one Exec.
	Statements func(script string) []string

	// HasPattern reports whether the request stands for many outboxes, by a * in the name
	// of its table, schema, database or file. Such a request goes to NewFinder, not to OpenStore.
	HasPattern func(StoreRequest) bool

	// NewFinder returns what lists those outboxes. It must not wait for the server.
	NewFinder func(StoreRequest) (*Finder, error)

	// OneWriter says that an open transaction which has written blocks all others.
	OneWriter bool

	// OpenTransport must not wait for the server.
	OpenTransport func(TransportRequest) (*Transport, error)

	// TLSSchemes are those of Schemes that take the --tls flags.
	TLSSchemes []string

	// Events is the binding for the --cloudevents flags. The default is HTTP's.
	Events cloudevents.Binding

	// System is the messaging.system of OpenTelemetry. The default is the first scheme.
	System string

	// HasStreams says that OpenTransport sets [Transport.Streams], so `demo` can use it.
	HasStreams bool

	// Embed starts a broker in this process, with its files in the directory, for a
	// `demo` that is given none.
	Embed func(dir string) (*Embedded, error)
}

// Flag is a setting of a driver. It is also a variable and a key of the configuration
// file, and a transport's flag also exists with --alarm- before it. Several stores, or several
// transports, may have flags of one name and kind, which are then one flag, with the first
// one's usage. A store may not share a name with a transport, nor either with a command.
type Flag struct {
	_ [0]func() // Not comparable, so that it can gain any field.

	// Name has no dashes before it, as in "topic-prefix".
	Name string

	// Usage is a phrase for the help. A word in backquotes names the value.
	Usage string
	Kind  FlagKind

	// Choices, if set, are the only values that a [Text] flag takes. The driver gets the value as
	// it is spelled here. Any other value is refused, with a suggestion.
	Choices []string

	// Several lets the flag take more than one of its Choices, between commas.
	Several bool

	// Field is the name that the adapter's own errors have for it, as in "TopicPrefix".
	Field string

	// RelayOnly offers the flag only to relay, check and conform, and not to commands
	// such as status and demo.
	RelayOnly bool

	// NoDemo leaves a store's flag out of demo. Use it for a flag, such as a schema, that
	// would create something that [Store.Drop] does not remove.
	NoDemo bool
}

// FlagKind says how a flag's value is read.
type FlagKind int

// The kinds of flag. Each secret flag also exists with -file after its name, which
// reads the value from a file.
const (
	Text       FlagKind = iota // As it is.
	File                       // A path. The driver gets the file's text.
	Secret                     // Masked wherever it might be printed.
	SecretList                 // Secrets between white space, or a list in the configuration file.
	SecretURL                  // A second URL of the same driver.

	// SecretHeaders gives the driver a line of "Name: value" for each, with the values masked. The
	// flag may be repeated, and in the configuration file it may be a list or a mapping.
	SecretHeaders
)

// Request is the settings that a store or transport is opened with.
type Request struct {
	URL URL

	// Flags has the value of each of the driver's flags that is set, by name.
	Flags map[string]string

	// Hide masks further secrets from now on. The URL's password and the secret flags
	// already are. An [Opaque] URL is masked as one text, so give it any password within.
	Hide func(secrets ...string)

	Log *slog.Logger
}

// Cause describes a client's error for pages that anyone may read, such as /readyz. It
// must not quote the server, whose text can repeat a secret or a payload.
type Cause struct {
	_ [0]func() // Not comparable, so that it can gain any field.

	// Code is the number of the server's error, or the client's own name for that.
	Code string

	// Text is for an error without a code, as in "the login was refused".
	Text string

	// ReadOnly says that the database takes no writes, as a standby does. The relay
	// waits for it, and the dashboard works meanwhile.
	ReadOnly bool

	// Unauthorized says that the destination refused the login of one publish. While a
	// secret's file may be changing, that uses none of the message's retries.
	Unauthorized bool
}
