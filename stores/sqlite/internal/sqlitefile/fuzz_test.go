package sqlitefile_test

import (
	"net/url"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/stores/sqlite/internal/sqlitefile"
)

func FuzzPathIsNeverASetting(f *testing.F) {
	for _, seed := range []string{"app.db", "a?mode=memory", "a#b", "100%25", "//host/a", "file:é b\xff"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, path string) {
		absolute, err := filepath.Abs(path)
		if err != nil {
			t.Skip("this system has no such path")
		}
		uri, err := sqlitefile.URI(path, url.Values{"mode": {"rw"}})
		require.NoError(t, err)
		parsed, err := url.Parse(uri)
		require.NoError(t, err)
		assert.Equal(t, "mode=rw", parsed.RawQuery)
		assert.Empty(t, parsed.Host+parsed.Fragment)
		assert.Equal(t, strings.TrimPrefix(filepath.ToSlash(absolute), "/"), strings.TrimPrefix(parsed.Path, "/"))
	})
}
