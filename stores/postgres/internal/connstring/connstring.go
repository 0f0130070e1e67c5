// Package connstring turns the connection strings that hosts and frameworks hand out into URLs
// that pgx reads. Its errors name a parameter, and never quote a value.
package connstring

import (
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/evtoutbox/outbox/evtoutbox"
)

var (
	// After libpq's schemes come those of SQLAlchemy, Django, golang-migrate and JDBC.
	scheme = regexp.MustCompile(`(?i)^(postgres(?:ql)?(?:\+(?:psycopg(?:2|2cffi|_async)?|asyncpg|pg8000))?|postgis|pgsql|psql|timescale(?:gis)?|pgx[45]?|jdbc:postgresql)://`)

	// A password with a ? in it would pass for a port and parameters.
	cutLogin = regexp.MustCompile(`^[^/?]*:[^/?]*\?.*@`)

	jdbcWithoutHost = regexp.MustCompile(`(?i)^jdbc:postgresql:/?([^/].*)?$`)
)

// Translate returns a postgres:// or postgresql:// URL, and the schema if the text names one.
// The URL is empty if the text is not for PostgreSQL. It may be translated again.
func Translate(text string) (address, schema string, _ error) {
	if strings.HasPrefix(text, "prisma+postgres:") {
		return "", "", evtoutbox.BadSetting("URL", "is for Prisma's own proxy; give the database's direct postgres:// URL")
	}
	if short := jdbcWithoutHost.FindStringSubmatch(text); short != nil {
		text = "jdbc:postgresql://localhost/" + short[1]
	}
	var (
		c   connection
		err error
	)
	if found := scheme.FindStringSubmatch(text); found != nil {
		if c = readURL(strings.ToLower(found[1]), text[len(found[0]):]); cutLogin.MatchString(text[len(found[0]):]) {
			return "", "", evtoutbox.BadSetting("URL", "has an @ after its host; in a password, write ? as %%3F")
		}
	} else if !hasKeywords(text) {
		return "", "", nil
	} else if c, err = readKeywords(text); err != nil {
		return "", "", err
	}
	if schema, err = c.translate(); err != nil {
		return "", "", err
	}
	// pgx would quote it, and it may be the rest of a password.
	if slices.ContainsFunc(c.parameters, func(p parameter) bool { return p.bare }) {
		return "", "", evtoutbox.BadSetting("URL", "has a parameter with no =; in a password, write & as %%26")
	}
	return c.String(), schema, nil
}

// connection is a URL in parts, each still encoded. What is malformed stays so, for the
// URL's reader to refuse.
type connection struct {
	scheme, authority, path string
	parameters              []parameter
	jdbc                    bool
}

type parameter struct {
	name, encoded string
	// bare says that it has no =.
	bare bool
}

func (p parameter) value() string {
	if value, err := url.PathUnescape(p.encoded); err == nil {
		return value
	}
	return p.encoded
}

func readURL(scheme, rest string) connection {
	c := connection{scheme: "postgres", jdbc: strings.HasPrefix(scheme, "jdbc:")}
	if scheme == "postgresql" {
		c.scheme = scheme
	}
	rest, query, _ := strings.Cut(rest, "?")
	end := strings.IndexByte(rest+"/", '/')
	c.authority, c.path = rest[:end], rest[end:]
	// pgx would end the login at its first @, and take the rest of a password for the host.
	c.authority = strings.Replace(c.authority, "@", "%40", max(strings.Count(c.authority, "@")-1, 0))

	escapes := []string{"=", "%3D", ";", "%3B", " ", "%20"}
	if c.jdbc {
		escapes = append(escapes, "#", "%23")
	}
	if c.jdbc || strings.Contains(scheme, "+") { // These read a query as a form, and libpq does not.
		escapes = append(escapes, "+", "%20")
	} else {
		escapes = append(escapes, "+", "%2B")
	}
	for pair := range strings.SplitSeq(query, "&") {
		if name, value, hasValue := strings.Cut(pair, "="); pair != "" {
			c.parameters = append(c.parameters, parameter{name, strings.NewReplacer(escapes...).Replace(strings.Trim(value, " ")), !hasValue})
		}
	}
	return c
}

func (c *connection) String() string {
	text, separator := c.scheme+"://"+c.authority+c.path, "?"
	for _, p := range c.parameters {
		text, separator = text+separator+p.name+"="+p.encoded, "&"
	}
	return text
}

// fold drops what varies between clients, as in gssEncMode and gss_enc_mode.
func fold(name string) string {
	return strings.NewReplacer("-", "", "_", "").Replace(strings.ToLower(name))
}

func named(name string) func(parameter) bool {
	return func(p parameter) bool { return fold(p.name) == fold(name) }
}

func (c *connection) has(names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return slices.ContainsFunc(c.parameters, named(name)) })
}

// take removes a parameter. Of several with its name the last counts, as in libpq.
func (c *connection) take(name string) (last parameter, found bool) {
	for _, p := range c.parameters {
		if named(name)(p) {
			last, found = p, true
		}
	}
	c.parameters = slices.DeleteFunc(c.parameters, named(name))
	return last, found
}

// add leaves a parameter that is already there as it is.
func (c *connection) add(name, value string) {
	if !slices.ContainsFunc(c.parameters, func(p parameter) bool { return p.name == name }) {
		c.parameters = append(c.parameters, parameter{name: name, encoded: escape(value)})
	}
}

func escape(value string) string { return strings.ReplaceAll(url.QueryEscape(value), "+", "%20") }

// WithSchema has a URL from [Translate] look for tables in the schema.
func WithSchema(address, schema string) string {
	scheme, rest, _ := strings.Cut(address, "://")
	c := readURL(scheme, rest)
	c.take("search_path")
	c.add("search_path", `"`+strings.ReplaceAll(schema, `"`, `""`)+`"`)
	return c.String()
}
