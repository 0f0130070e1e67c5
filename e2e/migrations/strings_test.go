//go:build unix

package migrations

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/mongotest"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
	"github.com/evtoutbox/outbox/stores/postgres"
)

// filler puts a server's parts in a connection string.
func filler(t *testing.T, address string, more ...string) (fill func(string) string, password string) {
	parsed := parse(t, address)
	password, _ = parsed.User.Password()
	return strings.NewReplacer(append(more,
		"{server}", parsed.User.String()+"@"+parsed.Host+parsed.Path, "{user}", parsed.User.Username(), "{password}", password,
		"{host}", parsed.Hostname(), "{port}", parsed.Port(), "{db}", parsed.Path[1:],
	)...).Replace, password
}

// reach has each string lead to the outbox that is there, by flag, variable, secret's file and key in turn.
func reach(t *testing.T, fill func(string) string, texts ...string) {
	t.Helper()
	for i, text := range texts {
		text, file := fill(text), filepath.Join(t.TempDir(), "file")
		switch i % 4 {
		case 0:
			run(t, 0, "status", "--store", text)
		case 1:
			run(t, 0, "EVTOUTBOX_STORE="+text, "status")
		case 2:
			run(t, 0, "status", "--store-file", write(t, file, text+"\r\n"))
		default:
			run(t, 0, "status", "--config", write(t, file, fmt.Sprintf("store: %q\n", text)))
		}
	}
}

func refuse(t *testing.T, code int, fill func(string) string, password string, causes map[string]string) {
	t.Helper()
	for text, cause := range causes {
		printed := run(t, code, "status", "--store", fill(text))
		assert.Contains(t, printed, cause, text)
		assert.NotContains(t, printed, password, text)
	}
}

func TestPostgresStrings(t *testing.T) {
	t.Parallel()
	db := databases["postgres"](t)
	pooler := parse(t, pgtest.PgBouncer(t, db.url))
	fill, password := filler(t, db.url, "{pooler}", pooler.User.String()+"@"+pooler.Host+pooler.Path)
	const keywords = "host={host} port={port} dbname={db} user={user} password={password}"
	const libpq = "keepalives=1&keepalives_idle=30&keepalives_interval=10&keepalives_count=3&tcp_user_timeout=9000&gssencmode=disable&channel_binding=prefer" +
		"&sslcompression=0&fallback_application_name=shop&load_balance_hosts=random&client_encoding=auto&gsslib=gssapi&gssdelegation=0&sslcrl=&requiressl=0" +
		"&ssl_min_protocol_version=TLSv1.2&connect_timeout=30&sslsni=1&require_auth=!gss&target_session_attrs=read-write"

	run(t, 0, "migrate", "--store", fill("postgresql://{server}?schema=Shop"))
	require.Equal(t, []string{"Shop"}, db.texts("SELECT schemaname FROM pg_tables WHERE tablename = 'outbox'"))
	reach(t, fill,
		"postgresql://{pooler}?schema=Shop&pgbouncer=true&connection_limit=1&pool_timeout=20&socket_timeout=5",
		"jdbc:postgresql://{host}:{port}/{db}?currentSchema=%22Shop%22&user={user}&password={password}&ssl=false&ApplicationName=a+b&reWriteBatchedInserts=true",
		"jdbc:postgresql://{host}:{port}/{db}?currentSchema=none,%22Shop%22&user={user}&password={password}&targetServerType=primary",
		`postgres://{server}?options=-c search_path="Shop"`,
		keywords+` options='-c search_path="Shop"'`,
	)
	assert.Contains(t, run(t, 2, "status", "--store", fill("postgres://{server}?schema=Shop"), "--schema", "other"), `--schema is "other", but --store names the schema "Shop"`)
	run(t, 0, "status", "--store", fill("postgres://{server}?schema=Shop"), "--schema", "Shop")
	pool, err := postgres.Connect(fill("postgres://{server}?schema=Shop&fallback_application_name=shop"))
	require.NoError(t, err)
	defer pool.Close()
	var session string
	require.NoError(t, pool.QueryRow(t.Context(), "SELECT current_schema() || ' ' || current_setting('application_name')").Scan(&session))
	assert.Equal(t, "Shop shop", session)

	run(t, 0, "migrate", "--store", db.url)
	reach(t, fill,
		keywords, `"`+keywords+`"`, `psql "`+keywords+`"`, keywords+" "+strings.NewReplacer("sslcrl=", "sslcrl=''", "&", " ").Replace(libpq),
		"psql 'postgresql://{server}?sslmode=prefer&channel_binding=prefer'", "DATABASE_URL=\"postgres://{server}\"\n", "export DATABASE_URL='postgres://{server}'",
		"postgres://{server}?"+libpq, "postgres://{pooler}?"+libpq,
		"host=db.invalid hostaddr={host} port={port} dbname={db} user={user} password='{password}'", "hostaddr={host} port={port} dbname={db} user={user} password={password}",
		"postgresql+psycopg://{server}", "postgresql+asyncpg://{server}?ssl=disable&prepared_statement_cache_size=0", "postgis://{server}?conn_max_age=600",
		"postgres://{server}?pool=5&encoding=unicode&prepared_statements=false", "postgresql://{server}?serverVersion=16&charset=utf8",
		"postgres://{pooler}?supa=base-pooler.x&workaround=supabase-pooler.vercel",
	)
	refuse(t, 2, fill, password, map[string]string{
		keywords + " gssencmode=require": "gssencmode", keywords + " sslcrl=crl.pem": "sslcrl", keywords + " requirepeer=postgres": "requirepeer",
		keywords + " keepalives_idle=soon": "keepalives_idle", keywords + " hostaddr=db.invalid": "hostaddr", keywords + " ssl_max_protocol_version=TLSv1.1": "ssl_max_protocol_version",
		"postgres://{pooler}?sslidentity=client.p12":                     "sslidentity",
		"jdbc:postgresql://{host}/{db};user={user};password={password}":  "a password in its host or database",
		"Server={host};Database={db};User Id={user};Password={password}": "ADO.NET",
		"psql -h {host} -d postgres://{server}":                          "give only its URL",
		"postgresql://{user}:[YOUR-PASSWORD]@{host}:{port}/{db}":         "placeholder",
	})
	// This server has no TLS.
	refuse(t, 1, fill, password, map[string]string{
		"postgres://{server}?ssl=true": "TLS", "postgres://{server}?sslmode=no-verify": "TLS", keywords + " requiressl=1": "TLS",
		keywords + " channel_binding=require": "channel", keywords + " colour=red": `"colour"`, keywords + "x": "password",
	})

	t.Run("patterns", func(t *testing.T) {
		db.texts("CREATE SCHEMA tenant_1; CREATE SCHEMA tenant_2")
		for text, want := range map[string]string{
			"jdbc:postgresql://{host}:{port}/{db}?user={user}&password={password}&currentSchema=tenant_*": "tenant_2",
			strings.Replace(keywords, "{db}", "{db}*", 1) + " schema=Shop keepalives=1":                   "{db}",
		} {
			assert.Contains(t, run(t, 0, "migrate", "--store", fill(text)), ":"+fill(want)+": The outbox")
		}
		assert.Equal(t, []string{"Shop", "public", "tenant_1", "tenant_2"}, db.texts(`SELECT schemaname FROM pg_tables WHERE tablename = 'outbox' ORDER BY 1`))
	})

	t.Run("demo leaves the schemas as they were", func(t *testing.T) {
		db.texts("CREATE SCHEMA demo_old")
		for _, schema := range []string{"demo_old", "demo_new"} {
			run(t, 0, "demo", "--store", fill("postgres://{server}?schema="+schema))
		}
		assert.Equal(t, []string{"demo_old"}, db.texts("SELECT nspname FROM pg_namespace WHERE nspname LIKE 'demo%'"))
	})

	t.Run("a printed command has no password", func(t *testing.T) {
		// No filter would mask so short a one.
		role := testkit.UniqueName()
		db.texts("CREATE ROLE " + role + " LOGIN SUPERUSER PASSWORD 'Zq7x'")
		defer db.texts("DROP ROLE " + role)
		store := fill("host={host} port={port} dbname={db} user=" + role + " password=Zq7x")
		run(t, 0, "migrate", "--store", db.url, "--config", write(t, filepath.Join(t.TempDir(), "relay.yaml"), subscriptions))
		printed := run(t, 0, "migrate", "--store", store, "--config", write(t, filepath.Join(t.TempDir(), "relay.yaml"), "table: outbox\n"))
		assert.Contains(t, printed, "`evtoutbox unsubscribe")
		assert.NotContains(t, printed, "Zq7x")
	})
}

// certify writes a certificate for db.invalid, which is also its own authority, and its key.
func certify(t *testing.T) (certificate, key string) {
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	template := &x509.Certificate{DNSNames: []string{"db.invalid"}, NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true}
	public, err := x509.CreateCertificate(rand.Reader, template, template, private.Public(), private)
	require.NoError(t, err)
	secret, err := x509.MarshalPKCS8PrivateKey(private)
	require.NoError(t, err)
	dir, err := testkit.ScratchDir("tls")
	require.NoError(t, err)
	certificate = write(t, filepath.Join(dir, "cert.pem"), string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: public})))
	key = write(t, filepath.Join(dir, "key.pem"), string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: secret})))
	require.NoError(t, testkit.DropRoot(new(exec.Cmd), dir, certificate, key)) // The server must own them.
	return certificate, key
}

func TestPostgresStringsGetTheSecurityThatTheyAskFor(t *testing.T) {
	t.Parallel()
	ca, key := certify(t)
	other, _ := certify(t)
	server := pgtest.Alone(t, "ssl=on", "ssl_cert_file="+ca, "ssl_key_file="+key, "fsync=off")
	fill, password := filler(t, server.URL(), "{ca}", ca, "{other}", other)
	const byName = "{user}:{password}@db.invalid:{port}/{db}?hostaddr={host}"
	for text, want := range map[string]string{
		"postgres://{server}?ssl=false":                                                     "none",
		"postgres://{server}?ssl=true&sslmode=require":                                      "TLSv1.3",
		"postgres://{server}?sslmode=no-verify":                                             "TLSv1.3",
		"postgresql://{server}?sslmode=require&channel_binding=require":                     "TLSv1.3",
		"postgres://{server}?sslmode=require&ssl_max_protocol_version=TLSv1.2":              "TLSv1.2",
		"postgres://" + byName + "&sslmode=verify-full&sslrootcert={ca}":                    "TLSv1.3",
		"postgres://" + byName + "&sslaccept=strict&sslcert={ca}":                           "TLSv1.3",
		"jdbc:postgresql://" + byName + "&ssl=true&sslrootcert={ca}":                        "TLSv1.3",
		"jdbc:postgresql://{server}?ssl&sslfactory=org.postgresql.ssl.NonValidatingFactory": "TLSv1.3",
	} {
		pool, err := postgres.Connect(fill(text))
		require.NoError(t, err, text)
		var got string
		assert.NoError(t, pool.QueryRow(t.Context(), "SELECT coalesce(version, 'none') FROM pg_stat_ssl WHERE pid = pg_backend_pid()").Scan(&got), text)
		assert.Equal(t, want, got, text)
		pool.Close()
	}
	refuse(t, 1, fill, password, map[string]string{
		"postgres://{server}?ssl=true":                                      "sslmode=require",
		"jdbc:postgresql://{server}?ssl=true&sslrootcert={ca}":              "x509",
		"postgres://{server}?sslmode=verify-full&sslrootcert={ca}&ssl=true": "x509",
		"postgres://" + byName + "&sslaccept=strict&sslcert={other}":        "x509",
		"postgres://" + byName + "&sslrootcert=system":                      "x509",
	})
}

func TestMySQLStrings(t *testing.T) {
	t.Parallel()
	for _, server := range []string{"mysql", "mariadb"} {
		t.Run(server, func(t *testing.T) {
			t.Parallel()
			db := databases[server](t)
			fill, password := filler(t, db.url)
			const dsn = "{user}:{password}@tcp({host}:{port})/{db}"
			run(t, 0, "migrate", "--store", db.url)
			reach(t, fill,
				dsn+"?parseTime=true&loc=Europe%2FParis&charset=utf8mb4&interpolateParams=true&sql_mode=TRADITIONAL", "mysql://"+dsn+"?x-migrations-table=m", "'mysql://{server}?reconnect=true'",
				"mysql+pymysql://{server}?charset=utf8mb4&read_timeout=30", "mariadb+mariadbconnector://{server}", "mysql2://{server}?pool=5&timeout=5000&encoding=utf8mb4", "trilogy://{server}",
				"mysql://{server}?connection_limit=5&pool_timeout=2&connect_timeout=5", "mysql://{server}?serverVersion=8.0.32&charset=utf8mb4",
				db.jdbc+"&useSSL=false&allowPublicKeyRetrieval=true&serverTimezone=UTC&zeroDateTimeBehavior=CONVERT_TO_NULL&rewriteBatchedStatements=true",
			)
			assert.Contains(t, run(t, 0, "migrate", "--store", fill(dsn+"*")), fill(":{db}: The outbox"))
			refuse(t, 2, fill, password, map[string]string{dsn + "?tls=custom": "value of tls", "mysql://{server}?sslidentity=client.p12": "sslidentity"})
			refuse(t, 1, fill, password, map[string]string{"{user}:{password}@x@tcp({host}:{port})/{db}": "password", db.jdbc + "&colour=1": "colour"})
		})
	}
}

func TestSQLiteAndMongoDBStrings(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	fill := strings.NewReplacer("{dir}", dir).Replace
	run(t, 0, "migrate", "--store", fill("file:{dir}/app%20one.db?connection_limit=1"))
	reach(t, fill,
		"sqlite://{dir}/app one.db", "sqlite:///{dir}/app one.db", "sqlite+aiosqlite:///{dir}/app one.db", "sqlite3:{dir}/app one.db?pool=5&timeout=5000",
		"jdbc:sqlite:{dir}/app one.db", `DATABASE_URL="file://{dir}/app one.db"`,
	)
	assert.Contains(t, run(t, 0, "migrate", "--store", fill("file:{dir}/*.db?mode=rwc")), "app one.db is up to date")

	fill = strings.NewReplacer("{url}", mongotest.Database(t)).Replace
	run(t, 0, "migrate", "--store", fill("{url}"))
	reach(t, fill, `mongosh "{url}"`, "MONGODB_URI='{url}&retryWrites=true&w=majority&appName=Cluster0'")
	refuse(t, 2, fill, "Zq7x", map[string]string{
		"mongodb://u:Zq7x@127.0.0.1:1/?retryWrites=true&w=majority": "names no database",
		"mongodb://u:<db_password>@127.0.0.1:1/shop":                "placeholder",
		"mongodb://u:Zq7x@127.0.0.1:1/shop?ssl=true&ssl_ca_certs=a": "ssl_ca_certs",
	})
}
