//go:build unix

package clients

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/mongotest"
	"github.com/evtoutbox/outbox/internal/testkit/mysqltest"
	"github.com/evtoutbox/outbox/internal/testkit/natstest"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
	"github.com/evtoutbox/outbox/internal/testkit/redistest"
)

func TestTypeScriptSuite(t *testing.T) {
	t.Parallel()
	tests := typescriptTests(t)
	packed, err := filepath.Glob(filepath.Join(tests, "../*.tgz"))
	require.NoError(t, err)
	require.Len(t, packed, 1)
	files, err := filepath.Glob(filepath.Join(tests, "build/*.test.js"))
	require.NoError(t, err)
	require.NotEmpty(t, files)

	env := append(stores(t), "EVTOUTBOX_PACKAGE="+packed[0],
		"EVTOUTBOX_NATS_URL="+natstest.NewServer(t).URL(), "EVTOUTBOX_REDIS_URL="+redistest.Redis.NewServer(t).URL())
	flags := []string{"--test", "--test-concurrency=1", "--test-timeout=480000", "--test-reporter=spec"}
	t.Log(run(t, tests, env, "node", append(flags, files...)...))
}

func TestTypeScriptConforms(t *testing.T) {
	t.Parallel()
	sqlite := func(t testing.TB) string { return "sqlite:" + filepath.Join(t.TempDir(), "app.db") }
	for _, c := range []struct {
		cell, server string
		database     func(testing.TB) string
		longOnly     bool // The suite runs it, and another here has the same statements.
	}{
		{"pg", "postgres", pgtest.Database, false},
		{"postgres-js", "postgres", pgtest.Database, false},
		{"drizzle-postgres", "postgres", pgtest.Database, false},
		{"mysql2", "mysql", mysqltest.MySQL.Database, false},
		{"mysql2", "mariadb", mysqltest.MariaDB.Database, true},
		{"drizzle-mysql", "mysql", mysqltest.MySQL.Database, true},
		{"better-sqlite3", "sqlite", sqlite, false},
		{"drizzle-sqlite", "sqlite", sqlite, true},
		{"async-sqlite", "sqlite", sqlite, true},
		{"mongodb", "mongodb", mongotest.Database, false},
	} {
		if c.longOnly && !long {
			continue
		}
		t.Run(c.cell+" on "+c.server, func(t *testing.T) {
			t.Log(run(t, typescriptTests(t), nil, binary(t), "conform", "--producer", "--patience", "2m", "--store", c.database(t), "--", "node", "build/adapter.js", c.cell))
		})
	}
}

// It installs what is committed, and builds that once more.
func TestTypeScriptInstallsFromGit(t *testing.T) {
	if !long {
		t.Skip("run by make test-long")
	}
	need(t, "node", "npx", "git")
	t.Parallel()
	user := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(user, "package.json"), []byte(`{"type": "module"}`), 0o600))
	commit := strings.TrimSpace(run(t, "", nil, "git", "rev-parse", "HEAD"))
	source := "git+file://" + inRepository(t, ".") + "#" + commit + "&path:clients/typescript"
	run(t, user, nil, "npx", "--yes", "pnpm@10.34.10", "add", "--allow-build=evtoutbox@"+source, source, "pg@8.23.1", "--store-dir", t.TempDir())

	readme, err := os.ReadFile(inRepository(t, "clients/typescript/README.md"))
	require.NoError(t, err)
	_, example, _ := strings.Cut(string(readme), "```js\n")
	example, _, _ = strings.Cut(example, "```")
	require.NoError(t, os.WriteFile(filepath.Join(user, "main.js"), []byte(example), 0o600))
	url := migrated(t, pgtest.Database(t))
	run(t, user, []string{"DATABASE_URL=" + url}, "node", "main.js")
	assert.Contains(t, run(t, "", nil, binary(t), "list", "--store", url), "orders.placed")
}

// A build is a directory that the first test to need it makes for all.
type build struct {
	once sync.Once
	dir  string
}

func (b *build) get(t *testing.T, create func() string) string {
	t.Helper()
	b.once.Do(func() { b.dir = create() })
	require.NotEmpty(t, b.dir, "the build failed in another test")
	return b.dir
}

var typescriptClientBuild, typescriptTestsBuild, shippingBuild build

// typescriptTree copies the sources out of the checkout, builds and packs the client there, and returns the root.
func typescriptTree(t *testing.T) string {
	t.Helper()
	need(t, "node", "npm")
	return typescriptClientBuild.get(t, func() string {
		root, err := testkit.ScratchDir("typescript")
		require.NoError(t, err)
		for _, path := range []string{"clients/typescript", "examples/exchange/shipping", "docs/vectors.json"} {
			copySources(t, path, root)
		}
		client := filepath.Join(root, "clients/typescript")
		npmInstall(t, client)
		run(t, client, nil, "npm", "pack")
		return root
	})
}

// typescriptTests returns the directory of the client's tests, with their drivers, compiled.
func typescriptTests(t *testing.T) string {
	t.Helper()
	dir := filepath.Join(typescriptTree(t), "clients/typescript/test")
	return typescriptTestsBuild.get(t, func() string {
		npmInstall(t, dir)
		addSQLiteBinding(t, filepath.Join(dir, "node_modules/better-sqlite3"))
		run(t, dir, nil, "npm", "run", "build")
		return dir
	})
}

// shippingService returns the script of the example's TypeScript service, for node to run.
func shippingService(t *testing.T) string {
	t.Helper()
	dir := filepath.Join(typescriptTree(t), "examples/exchange/shipping")
	return shippingBuild.get(t, func() string {
		npmInstall(t, dir)
		run(t, dir, nil, "npm", "run", "build")
		return filepath.Join(dir, "build/main.js")
	})
}

func npmInstall(t *testing.T, dir string) {
	t.Helper()
	run(t, dir, nil, "npm", "ci", "--ignore-scripts", "--prefer-offline", "--no-audit", "--no-fund")
}

func copySources(t *testing.T, path, root string) {
	t.Helper()
	checkout := os.DirFS(inRepository(t, "."))
	require.NoError(t, fs.WalkDir(checkout, path, func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && slices.Contains([]string{"node_modules", "dist", "build"}, entry.Name()):
			return fs.SkipDir
		case !entry.IsDir() && filepath.Ext(name) != ".tgz":
			copyTo(t, inRepository(t, name), filepath.Join(root, name))
		}
		return nil
	}))
}

func copyTo(t *testing.T, from, to string) {
	t.Helper()
	content, err := os.ReadFile(from)
	require.NoError(t, err)
	require.NoError(t, os.MkdirAll(filepath.Dir(to), 0o755))
	// Another run may be reading the cache, so the file appears whole or not at all.
	partial, err := os.CreateTemp(filepath.Dir(to), "partial")
	require.NoError(t, err)
	_, err = partial.Write(content)
	require.NoError(t, err)
	require.NoError(t, partial.Close())
	require.NoError(t, os.Rename(partial.Name(), to))
}

// addSQLiteBinding compiles better-sqlite3 against Node's own headers, once for the machine, since
// its installer would download a binary from GitHub. It is not optimised, which would take minutes.
func addSQLiteBinding(t *testing.T, dir string) {
	t.Helper()
	evaluate := func(script string) string { return strings.TrimSpace(run(t, dir, nil, "node", "--print", script)) }
	cache, err := testkit.CacheDir()
	require.NoError(t, err)
	cached := filepath.Join(cache, evaluate(
		"`better-sqlite3-${require('./package.json').version}-${process.versions.modules}-${process.platform}-${process.arch}.node`"))
	binding := filepath.Join(dir, "build/Release/better_sqlite3.node")
	if _, err := os.Stat(cached); err == nil {
		copyTo(t, cached, binding)
		return
	}
	need(t, "c++", "make", "python3")
	prefix := evaluate("path.resolve(process.execPath, '../..')")
	run(t, dir, []string{"CFLAGS=-O0", "CXXFLAGS=-O0", "JOBS=2", "npm_config_nodedir=" + prefix}, "npm", "run", "build-release")
	copyTo(t, binding, cached)
}
