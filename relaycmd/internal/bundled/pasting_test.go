package bundled_test

import (
	"io"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
	mongodb "github.com/evtoutbox/outbox/stores/mongodb/driver"
	mysql "github.com/evtoutbox/outbox/stores/mysql/driver"
	postgres "github.com/evtoutbox/outbox/stores/postgres/driver"
	sqlite "github.com/evtoutbox/outbox/stores/sqlite/driver"
)

func TestACommandRepeatsAConnectionStringOnlyIfItHoldsNoSecret(t *testing.T) {
	t.Parallel()
	stores := connect.NewDrivers(io.Discard, postgres.Driver(), mysql.Driver(), mongodb.Driver(), sqlite.Driver()).Stores
	for _, text := range []string{
		"postgres://app:Hush@db/shop", "psql 'postgres://app:Hush@db/shop'", "DATABASE_URL=postgres://app:Hush@db/shop",
		"postgres://db/shop?password=Hush", "postgres://db/shop?%70assword=Hush", "postgres://db/shop?sslpassword=Hush",
		"postgres://db/shop?options=-c%20app.secret%3DHush", "postgres://app:12/Hu=sh@db/shop", "postgres://app:12/Hu?s=h@db/shop",
		"host=db dbname=shop password=Hush", "host=db password = 'Hu sh' dbname=shop",
		"jdbc:postgresql://db/shop?user=app&password=Hush", "jdbc:mysql://app:Hush@db/shop", "jdbc:mysql://db/shop?trustCertificateKeyStorePassword=Hush",
		"app:Hush@tcp(db:3306)/shop", "app:Hu/s@h@tcp(db:3306)/shop", "mysql://app:Hush@tcp(db:3306)/shop", "Server=db;Database=shop;Pwd=Hush",
		"mongodb+srv://app:Hush@db/shop", "mongodb://db/shop?authMechanismProperties=AWS_SESSION_TOKEN:Hush",
		"sqlite:shop.db?_pragma=key(Hush)", "sqlite:shop.db?_auth_pass=Hush", "unknown://Hush",
	} {
		assert.True(t, stores.MayHoldSecret(text), text)
	}
	for _, text := range []string{
		"postgres://app@db/shop?sslmode=require", "postgres://a:5432,b:5433/passwords", "postgres:///shop?host=%2Frun%2Fpostgresql",
		"host=db dbname=shop user=app", "jdbc:postgresql://db/shop?user=app", "app@tcp(db:3306)/shop", "mongodb://a,b/shop?replicaSet=rs0",
		"sqlite:keys.db", "file:shop.db?cache=shared", "jdbc:sqlite:shop.db",
	} {
		assert.False(t, stores.MayHoldSecret(text), text)
	}

	for _, text := range []string{"sqlite:shop.db", "file:./shop.db?cache=shared", "jdbc:sqlite:shop.db"} {
		assert.Equal(t, "sqlite:"+must(filepath.Abs("shop.db")), stores.FromAnyDirectory(text))
	}
	assert.Equal(t, "host=db dbname=shop", stores.FromAnyDirectory("host=db dbname=shop"))
}
