package connstring

import (
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTranslate(t *testing.T) {
	for text, want := range map[string]string{
		"mysql2://u:p@h/db?pool=5":                      "mysql2://u:p@h/db?pool=5",
		"mysql+mysqldb://u:p@h/db":                      "mysql://u:p@h/db",
		"mysql+pymysql://u:p@/db?unix_socket=/run/s":    "mysql://u:p@localhost/db?unix_socket=/run/s",
		"mysql+pymysql://h/db?ssl_ca=ca":                "mysql://h/db?ssl_ca=ca&ssl-mode=VERIFY_IDENTITY",
		"jdbc:mysql://h:1/db?user=u&password=a#b":       "mysql://h:1/db?user=u&password=a%23b",
		"jdbc:mariadb://h/db?useSSL=true&sslMode=trust": "mysql://h/db?useSSL=true&sslMode=trust",
		"u:p@/:s%s@tcp(h:1)/db?loc=Europe%2FParis":      "mysql://u:p%40%2F%3As%25s@h:1/db?loc=Europe%2FParis",
		"mysql:p@tcp([::1]:1)/db":                       "mysql://mysql:p@[::1]:1/db",
		"mysql://u:p%40@tcp(h)/db":                      "mysql://u:p%40@h/db",
		"u@unix(/run/s)/db?parseTime=true":              "mysql://u@localhost/db?socket=%2Frun%2Fs&parseTime=true",
		"u:p@/db":                                       "mysql://u:p@127.0.0.1/db",
		"tcp(:1)/t_*":                                   "mysql://127.0.0.1:1/t_*",
		"/app.db":                                       "", "oracle://u:p@/db": "", "u:p@h/db": "",
	} {
		assert.Equal(t, want, Translate(text), text)
		assert.Equal(t, want, Translate(want), text)
	}
}

func FuzzADSNsPasswordStaysThePassword(f *testing.F) {
	for _, seed := range []string{"", "a@b", "@/db?x", "@tcp(other)/", "%zz", "?#:/ ", "@unix(/"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, password string) {
		if strings.HasPrefix(password, "//") || strings.Contains(password, "://") || strings.Contains(password, "\n") {
			return // It makes a URL, or two lines.
		}
		parsed, err := url.Parse(Translate("user:" + password + "@tcp(host)/db"))
		require.NoError(t, err)
		assert.Equal(t, &url.URL{Scheme: "mysql", User: url.UserPassword("user", password), Host: "host", Path: "/db"}, parsed)
	})
}
