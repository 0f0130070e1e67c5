package connect

import (
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/redact"
)

// These only parse. Nothing is connected to.
func parseAddress(text string) (address, error) {
	return Connector{Secrets: new(redact.Filter)}.address("--store", Secret{Value: text}, []string{"postgres", "mongodb", "nats", "https"}, StoreForms)
}

func FuzzAddressAgreesWithNetURL(f *testing.F) {
	for _, seed := range []string{
		"postgres://u:p%40@h:5432/db?sslmode=disable", "POSTGRES:///db?host=/run", "mongodb://a:1,b:2/db", "nats://a,nats://b",
		"https://[::1]:443/a%20b?x=y@z", "https://h:0", "postgres:db", "https://h\x1b/",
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
		assert.Equal(t, evtoutbox.CleanErrorText(got.database()), got.database(), "it is safe to print")
		if want, err := url.Parse(text); err == nil && len(got.hosts) == 1 {
			host, err := url.PathUnescape(got.hosts[0])
			require.NoError(t, err)
			assert.Equal(t, want.Host, host)
			assert.Equal(t, want.User, got.user)
			assert.Equal(t, strings.TrimPrefix(want.Path, "/"), got.path)
			assert.Equal(t, want.Query(), got.query)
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
		for _, scheme := range []string{"postgres", "nats"} {
			escaped, err := parseAddress(fmt.Sprintf("%s://%s@host/db", scheme, url.UserPassword("user", password)))
			require.NoError(t, err)
			assert.Equal(t, []string{password}, escaped.secrets())
			assert.Equal(t, scheme+"://host/db", escaped.database())

			// A password such as 5432/db?name=value makes a URL that is valid and means
			// something else.
			if _, query, _ := strings.Cut(password, "?"); strings.Contains(password, "/") && strings.Contains(query, "=") {
				continue
			}
			if bare, err := parseAddress(fmt.Sprintf("%s://user:%s@host/db", scheme, password)); err != nil {
				assert.NotContains(t, err.Error(), marker)
			} else {
				assert.NotContains(t, bare.database(), marker)
			}
		}
	})
}
