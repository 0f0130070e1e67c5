package connstring

import (
	"cmp"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// ignored are the parameters that tune another client's pool, cache or types, by whose they are.
var ignored = map[string]string{
	"Prisma":         "pgbouncer connection_limit pool_timeout socket_timeout statement_cache_size max_connection_lifetime max_idle_connection_lifetime",
	"Rails and Ecto": "pool pool_size max_connections encoding reconnect timeout checkout_timeout idle_timeout reaping_frequency prepared_statements advisory_locks",
	"Python":         "conn_max_age conn_health_checks atomic_requests prepared_statement_cache_size",
	"node-postgres":  "uselibpqcompat query_timeout",
	"Doctrine":       "serverVersion charset",
	"Go":             "binary_parameters x-migrations-table x-migrations-table-quoted x-statement-timeout x-multi-statement",
	"Supabase":       "supa workaround",
	"JDBC": `prepareThreshold preparedStatementCacheQueries preparedStatementCacheSizeMiB preferQueryMode reWriteBatchedInserts stringtype
		defaultRowFetchSize binaryTransfer assumeMinServerVersion autosave loggerLevel tcpKeepAlive hostRecheckSeconds
		useUnicode characterEncoding serverTimezone autoReconnect`,
}

// renamed has libpq's names for other clients' parameters.
var renamed = [][2]string{
	{"ApplicationName", "application_name"}, {"connectTimeout", "connect_timeout"}, {"loginTimeout", "connect_timeout"},
	{"channelBinding", "channel_binding"}, {"requireAuth", "require_auth"}, {"sslNegotiation", "sslnegotiation"}, {"gssEncMode", "gssencmode"},
	{"schema_search_path", "search_path"},
}

// translate leaves only what libpq, pgx or the server knows, or else the server will refuse by name.
func (c *connection) translate() (schema string, _ error) {
	if err := cmp.Or(c.translateTLS(), c.translateServerChoice()); err != nil {
		return "", err
	}
	for _, names := range ignored {
		for name := range strings.FieldsSeq(names) {
			c.take(name)
		}
	}
	for _, pair := range renamed {
		if p, found := c.take(pair[0]); found {
			c.add(pair[1], p.value())
		}
	}
	if p, found := c.take("hostaddr"); found {
		if (c.authority == "" || strings.HasSuffix(c.authority, "@")) && !c.has("service") && os.Getenv("PGHOST") == "" {
			c.add("host", p.value()) // Otherwise pgx would pick a Unix socket.
		}
		c.add("hostaddr", p.value())
	}
	return c.takeSchema()
}

func (c *connection) translateServerChoice() error {
	if p, found := c.take("readOnly"); found && !strings.EqualFold(p.value(), "false") {
		return evtoutbox.BadSetting("URL", "has %s, and an outbox must be written to; take that out, or give the primary's URL", p.name)
	}
	if p, found := c.take("targetServerType"); found {
		switch fold(p.value()) {
		case "primary", "master":
			c.add("target_session_attrs", "read-write")
		case "any", "preferprimary": // The writable one is taken anyway.
		default:
			return evtoutbox.BadSetting("URL", "has a %s other than primary, and an outbox must be written to; take that out", p.name)
		}
	}
	if p, found := c.take("load_balance_hosts"); found {
		c.add("load_balance_hosts", cmp.Or(map[string]string{"true": "random", "false": "disable"}[p.value()], p.value()))
	}
	return nil
}

var (
	bareName   = regexp.MustCompile(`^[\w*-]+$`)
	quotedName = regexp.MustCompile(`^"([^"]+)"$`)
)

// takeSchema reads Prisma's schema, which is a name, and JDBC's currentSchema, which is a search path.
func (c *connection) takeSchema() (string, error) {
	prisma, _ := c.take("schema")
	jdbc, _ := c.take("currentSchema")
	schema := jdbc.value()
	switch quoted := quotedName.FindStringSubmatch(schema); {
	case quoted != nil:
		schema = quoted[1]
	case schema == "" || bareName.MatchString(schema):
		schema = strings.ToLower(schema)
	case prisma.encoded == "" && !c.has("search_path"):
		c.add("search_path", schema)
		return "", nil
	default:
		return "", evtoutbox.BadSetting("URL", "has both a list in currentSchema and a schema or search_path; take one out")
	}
	if schema != "" && prisma.encoded != "" && schema != prisma.value() {
		return "", evtoutbox.BadSetting("URL", "has a schema and a currentSchema that differ; take one out")
	}
	return cmp.Or(schema, prisma.value()), nil
}

// modes are those of sslmode, the weakest first.
var modes = []string{"disable", "allow", "prefer", "require", "verify-ca", "verify-full"}

// askForTLS has, for each parameter, the mode that each of its values asks for, if any.
func (c *connection) askForTLS() map[string]map[string]string {
	sslmode := map[string]string{"noverify": "require", "": ""}
	ssl := map[string]string{
		"true": "require", "1": "verify-full", "false": "disable", "0": "disable", "noverify": "require",
		`{"rejectunauthorized":true}`: "verify-full", `{"rejectunauthorized":false}`: "require",
	}
	for _, mode := range modes {
		sslmode[fold(mode)], ssl[fold(mode)] = mode, mode
	}
	// JDBC and node-postgres check the certificate, unless one of these says how to. libpq does not,
	// but a URL does not say whose it is, and a check that fails is at least noticed.
	if !c.has("sslmode", "sslaccept") && !slices.ContainsFunc(c.parameters, func(p parameter) bool { return p.encoded == nonValidatingFactory }) {
		ssl["true"] = "verify-full"
	}
	if c.jdbc {
		ssl[""], ssl["false"] = ssl["true"], "" // False only withdraws the demand.
	}
	return map[string]map[string]string{
		"sslmode": sslmode, "ssl": ssl,
		"sslaccept":  {"strict": "verify-full", "acceptinvalidcerts": ""},
		"requiressl": {"1": "require", "true": "require", "0": "", "false": ""},
		"usessl":     {"true": "require", "false": ""},
		"sslfactory": {fold(nonValidatingFactory): "", "org.postgresql.ssl.libpqfactory": "", "org.postgresql.ssl.defaultjavasslfactory": "verify-full"},
	}
}

const nonValidatingFactory = "org.postgresql.ssl.NonValidatingFactory"

// translateTLS sets sslmode to the strictest that any parameter asks for.
func (c *connection) translateTLS() error {
	if c.has("sslaccept", "schema", "connection_limit", "pool_timeout", "pgbouncer") && !c.has("sslkey", "sslrootcert") && os.Getenv("PGSSLKEY") == "" {
		if p, found := c.take("sslcert"); found { // To Prisma, that is the authority's.
			c.add("sslrootcert", p.value())
		}
	}
	var strictest, demands, disables string
	meanings := c.askForTLS()
	for _, name := range []string{"sslmode", "ssl", "sslaccept", "requiressl", "usessl", "sslfactory"} {
		p, found := c.take(name)
		mode, known := meanings[name][fold(strings.ReplaceAll(p.value(), " ", ""))]
		switch {
		case !found:
		case !known:
			return evtoutbox.BadSetting("URL", "has a value of %s that is not known here; set sslmode to disable, allow, prefer, require, verify-ca or verify-full", p.name)
		case mode == "disable":
			disables = p.name
		case slices.Index(modes, mode) > slices.Index(modes, strictest):
			strictest, demands = mode, p.name
		}
	}
	switch {
	case disables != "" && slices.Index(modes, strictest) >= slices.Index(modes, "require"):
		return evtoutbox.BadSetting("URL", "turns TLS off with %s, and demands it with %s; take one out", disables, demands)
	case strictest != "":
		c.add("sslmode", strictest)
	case disables != "":
		c.add("sslmode", "disable")
	}
	return nil
}
