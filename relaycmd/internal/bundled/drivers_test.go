package bundled_test

import (
	"go/parser"
	"go/token"
	"io"
	"log/slog"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/redact"
	"github.com/evtoutbox/outbox/relaycmd/internal/config"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
	mongodb "github.com/evtoutbox/outbox/stores/mongodb/driver"
	mysql "github.com/evtoutbox/outbox/stores/mysql/driver"
	postgres "github.com/evtoutbox/outbox/stores/postgres/driver"
	sqlite "github.com/evtoutbox/outbox/stores/sqlite/driver"
	kafka "github.com/evtoutbox/outbox/transports/kafka/driver"
	natsjs "github.com/evtoutbox/outbox/transports/natsjs/driver"
	rabbitmq "github.com/evtoutbox/outbox/transports/rabbitmq/driver"
	redis "github.com/evtoutbox/outbox/transports/redis/driver"
	sns "github.com/evtoutbox/outbox/transports/sns/driver"
	sqs "github.com/evtoutbox/outbox/transports/sqs/driver"
	webhook "github.com/evtoutbox/outbox/transports/webhook/driver"
)

var drivers = []driverkit.Driver{postgres.Driver(), mysql.Driver(), mongodb.Driver(), sqlite.Driver(), natsjs.Driver(), kafka.Driver(), rabbitmq.Driver(), redis.Driver(), sqs.Driver(), sns.Driver(), webhook.Driver()}

func newConnector() connect.Connector {
	return connect.Connector{Drivers: connect.NewDrivers(io.Discard, drivers...), Secrets: new(redact.Filter), Log: slog.New(slog.DiscardHandler)}
}

func at(url string) connect.Address { return connect.Address{URL: connect.Secret{Value: url}} }

func TestTheBinaryIsEveryDriverAndNothingElse(t *testing.T) {
	want := []string{"relaycmd"}
	for _, dir := range must(filepath.Glob(root + "/*/*/driver")) {
		if name := filepath.ToSlash(must(filepath.Rel(root, dir))); strings.HasPrefix(name, "stores/") || strings.HasPrefix(name, "transports/") {
			want = append(want, name)
		}
	}
	var got []string
	for _, spec := range must(parser.ParseFile(token.NewFileSet(), root+"/cmd/evtoutbox/main.go", nil, parser.ImportsOnly)).Imports {
		got = append(got, strings.TrimPrefix(must(strconv.Unquote(spec.Path.Value)), "github.com/evtoutbox/outbox/"))
	}
	assert.ElementsMatch(t, want, got)
}

func TestTheManualsFilesLoad(t *testing.T) {
	examples := strings.Split(read(t, root+"/docs/configuration.md"), "```yaml\n")[1:]
	require.NotEmpty(t, examples)
	for _, example := range examples {
		example, _, _ = strings.Cut(example, "```")
		flags, all := pflag.NewFlagSet("", pflag.ContinueOnError), newConnector().Drivers
		config.AddRelayFlags(flags, all)
		require.NoError(t, flags.Set("config", fileOf(t, example)))
		loader, err := config.NewLoader(flags, all, func(name string) string { return name })
		require.NoError(t, err, example)
		d, err := loader.Daemon()
		require.NoError(t, err, example)
		assert.NotEmpty(t, d.Outboxes[0].Routes)
	}
}
