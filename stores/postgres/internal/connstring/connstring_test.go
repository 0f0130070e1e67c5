package connstring

import (
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// Each has its URL, and then after a space its schema.
var translations = map[string]string{
	"postgresql://u:p@h:1/db?options=-c%20a%3Db&pool_max_conns=3": "postgresql://u:p@h:1/db?options=-c%20a%3Db&pool_max_conns=3",
	"postgres://h/db?password=a+b&options=endpoint=ep-1":          "postgres://h/db?password=a%2Bb&options=endpoint%3Dep-1",
	"postgres://me@server:p@ss@h/db":                              "postgres://me%40server:p%40ss@h/db",
	"postgres://h/db?ssl=true":                                    "postgres://h/db?sslmode=verify-full",
	"postgres://h/db?ssl=true&sslmode=require":                    "postgres://h/db?sslmode=require",
	"postgres://h/db?sslmode=verify-full&ssl=true":                "postgres://h/db?sslmode=verify-full",
	"postgres://h/db?sslmode=no-verify&uselibpqcompat=true":       "postgres://h/db?sslmode=require",
	"postgres://h/db?sslmode=require&supa=base-pooler.x":          "postgres://h/db?sslmode=require",
	"postgres://h/db?schema=Shop&sslaccept=strict&sslcert=ca.pem": "postgres://h/db?sslrootcert=ca.pem&sslmode=verify-full Shop",
	"postgres://h/db?sslcert=a&sslkey=b&pgbouncer=true":           "postgres://h/db?sslcert=a&sslkey=b",
	"postgis://h/db?conn_max_age=5":                               "postgres://h/db",
	"postgresql+asyncpg://h/db?ssl=verify-ca":                     "postgres://h/db?sslmode=verify-ca",
	"postgresql+psycopg:///db?host=/run&options=-c+a%3Db":         "postgres:///db?host=/run&options=-c%20a%3Db",

	"jdbc:postgresql://h/db?ssl=false":                                   "postgres://h/db",
	"jdbc:postgresql:db":                                                 "postgres://localhost/db",
	"jdbc:postgresql://h/db?ssl=true&currentSchema=Shop":                 "postgres://h/db?sslmode=verify-full shop",
	"jdbc:postgresql://h/db?ssl&currentSchema=%22Shop%22":                "postgres://h/db?sslmode=verify-full Shop",
	"jdbc:postgresql://h/db?ssl=true&sslmode=require":                    "postgres://h/db?sslmode=require",
	"jdbc:postgresql://h/db?currentSchema=a,public":                      "postgres://h/db?search_path=a%2Cpublic",
	"jdbc:postgresql://h/db?password=a#b;c&ApplicationName=x+y":          "postgres://h/db?password=a%23b%3Bc&application_name=x%20y",
	"jdbc:postgresql://a,b/db?targetServerType=primary":                  "postgres://a,b/db?target_session_attrs=read-write",
	"jdbc:postgresql://h/db?ssl=true&sslfactory=" + nonValidatingFactory: "postgres://h/db?sslmode=require",

	`host=h port = 1 dbname='a b' user=u password='p\' @'`: "postgres://u:p%27%20%40@h:1/a%20b",
	"host=a,::1 port=1 dbname=t_*":                         "postgres://a:1,[::1]:1/t_%2A",
	"host=/run/postgresql port=1 user=u":                   "postgres://u@/?host=%2Frun%2Fpostgresql&port=1",
	"hostaddr=127.0.0.1 dbname=db":                         "postgres:///db?host=127.0.0.1&hostaddr=127.0.0.1",

	"mysql://h/db": "", "Host=h;Password=p": "", "sqlite:host=h": "",
}

func TestTranslate(t *testing.T) {
	t.Setenv("PGHOST", "")
	t.Setenv("PGSSLKEY", "")
	for text, want := range translations {
		address, schema, err := Translate(text)
		require.NoError(t, err, text)
		assert.Equal(t, want, strings.TrimSpace(address+" "+schema), text)
	}
}

var refusals = map[string]string{
	"postgres://u:Zq7x@h/db?sslmode=disable&ssl=true":      "off with sslmode, and demands it with ssl",
	"postgres://u:Zq7x@h/db?sslaccept=Zq7x":                "value of sslaccept",
	"postgres://u:1?pool=Zq7x@h/db":                        "%3F",
	"postgres://h/db?schema=a&currentSchema=b":             "differ",
	"jdbc:postgresql://h/db?sslfactory=com.example.Zq7x":   "value of sslfactory",
	"jdbc:postgresql://h/db?password=a&Zq7x":               "%26",
	"jdbc:postgresql://h/db?readOnly=true":                 "readOnly",
	"jdbc:postgresql://h/db?targetServerType=secondary":    "targetServerType",
	"prisma+postgres://accelerate.example/?api_key=Zq7x":   "direct",
	"host=h password='Zq7x":                                "single quotes",
	"host=h password=a Zq7x":                               "single quotes",
	"host=h user= password=Zq7x":                           "single quotes",
	"host=h;dbname=db;password=Zq7x":                       "spaces between",
	"host=h, password=Zq7x user=u,password=Zq7x dbname=db": "spaces between",
}

func TestRefusalsNameTheCauseAndNoValue(t *testing.T) {
	for text, cause := range refusals {
		_, _, err := Translate(text)
		require.ErrorIs(t, err, evtoutbox.ErrSetup, text)
		assert.ErrorContains(t, err, cause, text)
		assert.NotContains(t, err.Error(), "Zq7x", text)
	}
}

// What pgx reads by itself leads to the same place once it is translated. Nothing is connected to.
func FuzzTranslationAgreesWithPgx(f *testing.F) {
	for _, table := range []map[string]string{translations, refusals} {
		for text := range table {
			f.Add(text)
		}
	}
	f.Fuzz(func(t *testing.T, text string) {
		address, _, err := Translate(text)
		if err != nil || address == "" {
			return
		}
		// These keys name no file for pgx to read.
		options := pgconn.ParseConfigOptions{ConnStringAllowedKeys: []string{"host", "port", "dbname", "user", "password", "options", "application_name"}}
		want, err := pgconn.ParseConfigWithOptions(text, options)
		if err != nil || strings.Count(text, "@") > 1 || strings.Contains(text, "?") && !strings.Contains(strings.SplitN(text, "?", 2)[0]+" ", "/db") {
			return // pgx misreads an @ in a password, or in a query that follows no path.
		}
		got, err := pgconn.ParseConfigWithOptions(address, options)
		require.NoError(t, err, address)
		place := func(c *pgconn.Config) []any {
			return []any{c.Host, c.Port, c.Database, c.User, c.Password, len(c.Fallbacks), c.RuntimeParams}
		}
		assert.Equal(t, place(want), place(got), address)
	})
}
