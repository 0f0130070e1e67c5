//go:build unix

package conform

import (
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit/javatest"
)

func TestTheJavaExample(t *testing.T) {
	t.Parallel()
	const dir = "../../examples/java/"
	pom, err := os.ReadFile(dir + "pom.xml")
	require.NoError(t, err)
	var artifacts []string
	for _, found := range regexp.MustCompile(`<dependency>\s*<groupId>(.+)</groupId>\s*<artifactId>(.+)</artifactId>\s*<version>(.+)</version>`).FindAllStringSubmatch(string(pom), -1) {
		artifacts = append(artifacts, found[1]+":"+found[2]+":"+found[3])
	}
	sources, err := filepath.Glob(dir + "*.java")
	require.NoError(t, err)
	classPath := javatest.Compile(t, javatest.ClassPath(t, artifacts...), append(sources, "testdata/HalfPair.java")...)
	store := postgresDatabase(t).url

	t.Run("conforms", func(t *testing.T) {
		query(t, store, `CREATE SCHEMA "Shop"`)
		args := []string{"--producer", "--schema", "Shop", "--patience", "2m", "--json", "--"}
		result := run(t, conform(t, store, append(args, javatest.Command(classPath, "Adapter").Args...)...))
		got, _ := result.verdicts(t)
		assert.Equal(t, map[string][]string{"passed": producerRules}, got)
		assert.NotRegexp(t, "should|could not", result.stdout)
	})

	t.Run("refuses text that UTF-8 cannot hold", func(t *testing.T) {
		assert.Equal(t, "4\npayload\n", run(t, javatest.Command(classPath, "HalfPair")).stdout)
	})

	t.Run("places an order", func(t *testing.T) {
		require.Zero(t, run(t, exec.Command(binary(t), "migrate", "--store", store)).code)
		address, err := url.Parse(store)
		require.NoError(t, err)
		password, _ := address.User.Password()
		login := url.Values{"user": {address.User.Username()}, "password": {password}}
		result := run(t, javatest.Command(classPath, "PlaceOrder", "jdbc:postgresql://"+address.Host+address.Path+"?"+login.Encode()))
		require.Zero(t, result.code)
		assert.Equal(t, []string{result.stdout + `orders.placed order-1 {"id":1,"item":"tea"}`},
			query(t, store, `SELECT format(E'enqueued %s\n%s %s %s', id, topic, ordering_key, convert_from(payload, 'UTF8')) FROM outbox`))
	})
}
