package outside

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The modules that only the users of some adapters may get.
var restricted = []struct {
	prefix   string
	adapters []string
}{
	{"github.com/jackc/", []string{"stores/postgres"}},
	{"github.com/go-sql-driver/", []string{"stores/mysql"}},
	{"go.mongodb.org/", []string{"stores/mongodb"}},
	{"modernc.org/", []string{"stores/sqlite"}},
	{"github.com/nats-io/", []string{"transports/natsjs"}},
	{"github.com/twmb/franz-go", []string{"transports/kafka"}},
	{"github.com/rabbitmq/", []string{"transports/rabbitmq"}},
	{"github.com/redis/", []string{"transports/redis"}},
	{"github.com/aws/", []string{"transports/awskit", "transports/awskit/awsdriver", "transports/sqs", "transports/sns"}},
	{"github.com/aws/aws-sdk-go-v2/service/sqs", []string{"transports/sqs"}},
	{"github.com/aws/aws-sdk-go-v2/service/sns", []string{"transports/sns"}},
	{"github.com/ory/dockertest", []string{"stores/postgres", "stores/mysql", "stores/mongodb", "transports/rabbitmq", "transports/redis"}},
}

var notForImport = regexp.MustCompile(`(^|/)(internal|examples|cmd)(/|$)`)

// Tidying takes in what the tests of each imported package import, however indirectly the
// package itself is imported. A test that needs another adapter belongs in a package of its own.
func TestAUserGetsNoOtherDriverInGoSum(t *testing.T) {
	packages := strings.Fields(runGo(t, root, "list", "-find", "./..."))
	require.Contains(t, packages, library+"/stores/postgres")
	for _, path := range packages {
		pkg, ours := strings.CutPrefix(path, library+"/")
		if !ours || notForImport.MatchString(pkg) {
			continue
		}
		t.Run(pkg, func(t *testing.T) {
			dir := newModule(t)
			write(t, filepath.Join(dir, "shop.go"), fmt.Sprintf("package shop\n\nimport _ %q\n", path))
			runGo(t, dir, "mod", "tidy")
			modules := summedModules(t, dir)
			t.Logf("%d modules", len(modules))

			for _, r := range restricted {
				has := slices.ContainsFunc(modules, func(module string) bool { return strings.HasPrefix(module, r.prefix) })
				if slices.Contains(r.adapters, pkg) {
					assert.True(t, has, "the table is out of date: go.sum lacks %s", r.prefix)
				} else if !slices.Contains(r.adapters, strings.TrimSuffix(pkg, "/driver")) {
					assert.False(t, has, "go.sum has %s; `go mod why -m` in such a module shows the test that brings it", r.prefix)
				}
			}
		})
	}
}

func summedModules(t *testing.T, dir string) (modules []string) {
	t.Helper()
	for line := range strings.Lines(read(t, filepath.Join(dir, "go.sum"))) {
		module, _, _ := strings.Cut(line, " ")
		modules = append(modules, module)
	}
	return slices.Compact(modules)
}
