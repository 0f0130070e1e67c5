//go:build unix

package bundled_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
)

func TestFilesCoverEveryPlaceWherePgxLooks(t *testing.T) {
	home := t.TempDir()
	t.Chdir(home)
	require.NoError(t, os.Mkdir(".postgresql", 0o700))
	require.NoError(t, os.WriteFile(".pg_service.conf", []byte("[shop]\r\nsslkey = in service\r\n"), 0o600))
	for name, value := range map[string]string{"HOME": home, "PGSSLCERT": "in variable", "PGPASSWORD": "", "PGPASSFILE": "", "PGSSLROOTCERT": "", "PGSERVICEFILE": ""} {
		t.Setenv(name, value)
	}
	settings := connect.StoreSettings{Address: at("postgres://relay@db/shop?service=shop")}
	settings.Option("wake-url").Value = "postgres://relay@db/shop?sslrootcert=in+url"
	for path, name := range map[string]string{
		".pgpass": "passfile", filepath.Join(".postgresql", "root.crt"): "sslrootcert", "in variable": "sslcert", "in service": "sslkey", "in+url": "sslrootcert",
	} {
		before := newConnector().StoreFiles(settings)
		require.NoError(t, os.WriteFile(path, []byte("new"), 0o600))
		written := newConnector().StoreFiles(settings)
		changed, err := written.ChangesSince(before)
		require.NoError(t, err, path)
		assert.Equal(t, name, changed, path)

		// Without root.crt, pgx would connect and check no certificate.
		require.NoError(t, os.Remove(path))
		_, err = newConnector().StoreFiles(settings).ChangesSince(written)
		assert.ErrorContains(t, err, "missing", path)
	}
}
