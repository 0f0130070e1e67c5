package connect

import (
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/evtoutbox"
)

// These only parse. Nothing is connected to.
func parseAddress(text string) (driverkit.URL, error) {
	_, address, err := parseURL(Family{
		{Schemes: []string{"postgres"}, Syntax: driverkit.OptionalHost}, {Schemes: []string{"mongodb", "https"}}, {Schemes: []string{"nats"}, Syntax: driverkit.HostOnly},
	}, "store", Secret{Value: text}, Origin{})
	return address.URL, err
}

func FuzzAddressAgreesWithNetURL(f *testing.F) {
	for _, seed := range []string{
		"postgres://u:p%40@h:5432/db?sslmode=disable", "POSTGRES:///db?host=/run", "mongodb://a:1,b:2/db", "nats://a,nats://b",
		"https://[::1]:443/a%20b?x=y@z", "https://h:0", "postgres:db", "https://h\x1b/",
		`"postgres://h/db"`, "export URL='nats://a'", "psql 'postgres://h/db'", "psql -h h", "Host=h;Password=p", "postgres://h/db;password=p", "'", "A=",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		got, err := parseAddress(text)
		if err != nil {
			require.ErrorIs(t, err, ErrMisuse)
			assert.Equal(t, evtoutbox.CleanErrorText(err.Error()), err.Error(), "it is safe to print")
			return
		}
		assert.Equal(t, evtoutbox.CleanErrorText(got.Database()), got.Database(), "it is safe to print")
		if want, err := url.Parse(unwrap(Trim(text))); err == nil && len(got.Hosts) == 1 {
			host, err := url.PathUnescape(got.Hosts[0])
			require.NoError(t, err)
			assert.Equal(t, want.Host, host)
			assert.Equal(t, want.User, got.User)
			assert.Equal(t, strings.TrimPrefix(want.Path, "/"), got.Path)
			assert.Equal(t, want.Query(), got.Query)
		}
	})
}

// People paste passwords into URLs without escaping them.
func FuzzAddressNeverShowsThePassword(f *testing.F) {
	const marker = "Zq7xKw"
	for _, seed := range [][2]string{{"", ""}, {"a@", "@b"}, {"12/", ""}, {"", "?a"}, {"1#", ""}, {"%", " "}, {"1,", "/"}} {
		f.Add(seed[0], seed[1])
	}
	f.Fuzz(func(t *testing.T, head, tail string) {
		password := head + marker + tail
		for scheme, path := range map[string]string{"postgres": "db", "nats": ""} {
			escaped, err := parseAddress(fmt.Sprintf("%s://%s@host/%s", scheme, url.UserPassword("user", password), path))
			require.NoError(t, err)
			assert.Equal(t, []string{password}, secretsOf(escaped))
			assert.Equal(t, scheme+"://host/"+path, escaped.Database())

			// A password such as 5432/db?name=value makes a URL that is valid and means
			// something else.
			if _, query, _ := strings.Cut(password, "?"); strings.Contains(password, "/") && strings.Contains(query, "=") {
				continue
			}
			if bare, err := parseAddress(fmt.Sprintf("%s://user:%s@host/%s", scheme, password, path)); err != nil {
				assert.NotContains(t, err.Error(), marker)
			} else {
				assert.NotContains(t, bare.Database(), marker)
			}
		}
	})
}
