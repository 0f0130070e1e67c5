package driver

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/driverkit"
)

func TestTranslateFindsTheFileThatEachToolMeans(t *testing.T) {
	t.Chdir(t.TempDir())
	require.NoError(t, os.Mkdir("prisma", 0o700))
	for _, name := range []string{"evtoutbox-here.db", "prisma/dev.db", "odd.db?mode=ro"} {
		require.NoError(t, os.WriteFile(name, nil, 0o600))
	}
	for text, want := range map[string]string{
		"sqlite:a%20b.db": "a%20b.db", "sqlite://a.db": "a.db", "sqlite:///srv/a.db": "/srv/a.db", "sqlite:////srv/a.db": "//srv/a.db",
		"sqlite:file:a.db": "file:a.db", "sqlite:odd.db?mode=ro": "odd.db?mode=ro", "sqlite:a.db?mode=rwc": "a.db", "sqlite:///:memory:": ":memory:",
		"sqlite+aiosqlite:///a.db": "a.db", "sqlite+pysqlite:////srv/a.db": "/srv/a.db", "sqlite3:db/a.db?pool=5&timeout=5000": "db/a.db",
		"jdbc:sqlite:a.db": "a.db", "jdbc:sqlite:file:/srv/a.db": "/srv/a.db", "file:./a%20b.db?connection_limit=1": "./a b.db",
		"file:///srv/t_*.db": "/srv/t_*.db", "file://localhost/C:/a.db": "C:/a.db", "file:a.db?_pragma=busy_timeout(5000)&_journal_mode=WAL": "a.db",
	} {
		translated, _, err := translate(text)
		require.NoError(t, err, text)
		url, err := driverkit.ParseURL(translated, driverkit.FilePath)
		require.NoError(t, err)
		assert.Equal(t, "sqlite "+want, url.Scheme+" "+url.Path, text)
	}
	for text, cause := range map[string]string{
		"sqlite:///evtoutbox-here.db": "SQLAlchemy", "file:./dev.db": "Prisma", "file://server/a.db": "this machine",
		"file:a.db?mode=memory": `"mode"`, "file:a.db?_pragma=key(Zq7x)": `"_pragma"`, "sqlite3:a.db?journal_mode=delete": `"journal_mode"`,
	} {
		_, _, err := translate(text)
		require.ErrorContains(t, err, cause, text)
		assert.NotContains(t, err.Error(), "Zq7x")
	}
}
