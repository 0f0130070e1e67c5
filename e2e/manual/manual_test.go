//go:build unix

package manual

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
)

func TestMain(m *testing.M) { testkit.Main(m) }

const (
	docs        = "../../docs"
	postgresURL = "postgres://localhost/shop"
)

func TestPagesWorkAsWritten(t *testing.T) {
	clone, err := filepath.Abs("../..")
	require.NoError(t, err)
	bin, start := t.TempDir(), t.TempDir()
	env := []string{
		"GOBIN=" + bin, "PATH=" + bin + ":" + os.Getenv("PATH"),
		"GOFLAGS=" + os.Getenv("GOFLAGS") + " -buildvcs=false", // Under sudo, git would refuse the clone.
		"CURL_HOME=" + bin, "PSQLRC=" + os.DevNull,
	}
	write(t, filepath.Join(bin, ".curlrc"), "no-progress-meter\nnoproxy = *\n") // On a terminal, curl shows no meter.

	tutorial := read(t, filepath.Join(docs, "tutorial.md"))
	setUp := regexp.MustCompile(`(?s)^.*?\n## Set up\n.*?\n## `).FindString(tutorial)
	newShell(t, start, env...).follow("tutorial.md", strings.ReplaceAll(setUp, "/path/to/clone", clone))
	// With the sums at hand, Go asks no server for them.
	write(t, filepath.Join(start, "go.sum"), read(t, "../go.sum")+read(t, "../../go.sum"))

	pages := map[string]string{"tutorial.md": strings.Repeat("\n", strings.Count(setUp, "\n")) + tutorial[len(setUp):]}
	recipes, err := os.ReadDir(filepath.Join(docs, "recipes"))
	require.NoError(t, err)
	for _, recipe := range recipes {
		pages[recipe.Name()] = read(t, filepath.Join(docs, "recipes", recipe.Name()))
	}
	for name := range prerequisites {
		require.Contains(t, pages, name)
	}
	for name, page := range pages {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			require.NoError(t, os.CopyFS(dir, os.DirFS(start)))
			servers := startServers(t, page)
			reader := newShell(t, dir, env...)
			if prepare := prerequisites[name]; prepare != nil {
				prepare(t, reader, servers)
			}
			reader.follow(name, servers.Replace(page))
		})
	}
}

// startServers starts those that the page names, and returns what puts in their addresses.
func startServers(t *testing.T, page string) *strings.Replacer {
	ports, err := testkit.FreePorts(2)
	require.NoError(t, err)
	partner := serve(t, http.StatusServiceUnavailable)
	addresses := []string{
		"127.0.0.1:8080", testkit.LoopbackAddr(ports[0]),
		"127.0.0.1:8081", testkit.LoopbackAddr(ports[1]),
		"https://partner.example", partner,
	}
	if strings.Contains(page, postgresURL) {
		addresses = append(addresses, postgresURL, withoutParameters(pgtest.Database(t)))
	}
	for _, program := range []string{"curl", "psql"} {
		if _, err := exec.LookPath(program); err != nil && strings.Contains(page, program+" ") {
			testkit.Need(t, program, testkit.Unavailable("%v", err))
		}
	}
	return strings.NewReplacer(addresses...)
}

// withoutParameters leaves a URL that needs no quotes in a shell.
func withoutParameters(url string) string {
	url, _, _ = strings.Cut(url, "?")
	return url
}

func serve(t *testing.T, status int) (url string) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) }))
	t.Cleanup(server.Close)
	return server.URL
}

// prerequisites provide what a page says that its reader already has.
var prerequisites = map[string]func(t *testing.T, reader *shell, servers *strings.Replacer){
	"migration-tools.md": func(_ *testing.T, reader *shell, _ *strings.Replacer) {
		reader.mustRun("go install -tags=no_azuresql,no_clickhouse,no_libsql,no_mssql,no_mysql,no_sqlite3,no_vertica,no_ydb github.com/pressly/goose/v3/cmd/goose@v3.28.0")
	},

	"orms.md": func(t *testing.T, reader *shell, _ *strings.Replacer) {
		// sqlc takes minutes to compile, so its output is kept. testdata/sqlc/sqlc.yaml says how to remake it.
		require.Contains(t, read(t, filepath.Join(docs, "recipes/orms.md")), read(t, "testdata/sqlc/query.sql"))
		require.NoError(t, os.CopyFS(filepath.Join(reader.dir, "db"), os.DirFS("testdata/sqlc/db")))
		// A reader gets the latest versions, and the test those of this module.
		for _, required := range regexp.MustCompile(`(?m)^\t(gorm\.io/(?:gorm|driver/postgres)|github\.com/jmoiron/sqlx) (\S+)`).FindAllStringSubmatch(read(t, "../go.mod"), -1) {
			reader.mustRun("go mod edit -require=" + required[1] + "@" + required[2])
		}
	},

	"upgrading.md": func(t *testing.T, reader *shell, servers *strings.Replacer) {
		release, store := testkit.BuildReleased(t, "github.com/evtoutbox/outbox/cmd/evtoutbox"), servers.Replace(postgresURL)
		write(t, filepath.Join(reader.dir, "relay.yaml"), fmt.Sprintf("store: %s\ntransport: %s\n", store, serve(t, http.StatusNoContent)))
		reader.mustRun(release + " migrate --store " + store)
		reader.mustRun(release + " migrate --inbox --store " + store)
		reader.mustRun(release + " relay --config relay.yaml 2>release.log &")
		_, code := reader.run("evtoutbox check --config relay.yaml")
		require.Equal(t, 1, code, "the outbox must need the upgrade")
	},
}
