package compat

import (
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A layer says what the packages that match its pattern may link, through any chain of
// imports. In ours, $1 stands for the pattern's group.
type layer struct {
	pattern string
	ours    string   // A pattern of this module's packages, besides the core and what it imports.
	drivers []string // Keys of drivers.
}

const (
	ofStores     = `stores/$1(/.*)?|storekit`
	ofTransports = `transports/$1(/.*)?|receiverkit`
	ofDrivers    = `|driverkit|transports/cloudevents`
)

var layers = []layer{
	{pattern: `evtoutbox`},
	{pattern: `storekit`},
	{pattern: `receiverkit`},
	{pattern: `driverkit`, ours: `transports/cloudevents`},
	{pattern: `redact`},
	{pattern: `evtoutbox/outboxtest`, drivers: []string{"testing"}},
	{pattern: `conformance`, ours: `conformance/.*`, drivers: []string{"testing", "rapid"}},
	{pattern: `stores/(memory)`, ours: ofStores},
	{pattern: `stores/(postgres)`, ours: ofStores, drivers: []string{"pgx"}},
	{pattern: `stores/(mysql)`, ours: ofStores, drivers: []string{"mysql"}},
	{pattern: `stores/(mongodb)`, ours: ofStores, drivers: []string{"mongo"}},
	{pattern: `stores/(sqlite)`, ours: ofStores, drivers: []string{"sqlite"}},
	{pattern: `transports/(natsjs)`, ours: ofTransports, drivers: []string{"nats"}},
	{pattern: `transports/(kafka)`, ours: ofTransports, drivers: []string{"franz-go"}},
	{pattern: `transports/kafka/debezium`, ours: `transports/kafka/internal/router`, drivers: []string{"properties"}},
	{pattern: `transports/(rabbitmq)`, ours: ofTransports, drivers: []string{"amqp"}},
	{pattern: `transports/(redis)`, ours: ofTransports, drivers: []string{"go-redis"}},
	{pattern: `transports/(awskit)`, ours: ofTransports, drivers: []string{"aws"}},
	{pattern: `transports/(sqs)`, ours: ofTransports + `|transports/awskit`, drivers: []string{"aws", "sqs"}},
	{pattern: `transports/(sns)`, ours: ofTransports + `|transports/awskit`, drivers: []string{"aws", "sns"}},
	{pattern: `transports/(webhook)`, ours: ofTransports + `|redact`},
	{pattern: `transports/(cloudevents)`, ours: ofTransports},
	{pattern: `stores/(postgres)/driver`, ours: ofStores + ofDrivers, drivers: []string{"pgx"}},
	{pattern: `stores/(mysql)/driver`, ours: ofStores + ofDrivers, drivers: []string{"mysql"}},
	{pattern: `stores/(mongodb)/driver`, ours: ofStores + ofDrivers, drivers: []string{"mongo"}},
	{pattern: `stores/(sqlite)/driver`, ours: ofStores + ofDrivers, drivers: []string{"sqlite"}},
	{pattern: `transports/(natsjs)/driver`, ours: ofTransports + ofDrivers, drivers: []string{"nats", "nats-server"}},
	{pattern: `transports/(kafka)/driver`, ours: ofTransports + ofDrivers, drivers: []string{"franz-go"}},
	{pattern: `transports/(rabbitmq)/driver`, ours: ofTransports + ofDrivers, drivers: []string{"amqp"}},
	{pattern: `transports/(redis)/driver`, ours: ofTransports + ofDrivers, drivers: []string{"go-redis"}},
	{pattern: `transports/(awskit)/awsdriver`, ours: ofTransports + ofDrivers, drivers: []string{"aws", "aws config"}},
	{pattern: `transports/(sqs)/driver`, ours: ofTransports + ofDrivers + `|transports/awskit.*`, drivers: []string{"aws", "aws config", "sqs"}},
	{pattern: `transports/(sns)/driver`, ours: ofTransports + ofDrivers + `|transports/awskit.*`, drivers: []string{"aws", "aws config", "sns"}},
	{pattern: `transports/(webhook)/driver`, ours: ofTransports + ofDrivers + `|redact`},
	{pattern: `relaycmd`, ours: `relaycmd/internal/.*|storekit|redact|observe/.*|internal/(inspect|ledger|vectors)|transports/kafka/(debezium|internal/router)` + ofDrivers, drivers: []string{"command line", "exporters", "properties"}},
	{pattern: `observe/dashboard`, ours: `observe/internal/.*|internal/inspect`},
	{pattern: `observe/telemetry`, ours: `observe/internal/.*|internal/inspect`, drivers: []string{"otel"}},
}

// drivers has the packages of each library, with what they bring along. Any other from
// outside the standard library is refused, except uuid and the rate limiter.
var drivers = map[string]string{
	"testing":  `testing`,
	"rapid":    `pgregory.net/rapid`,
	"pgx":      `github.com/jackc/|golang.org/x/`,
	"mysql":    `github.com/go-sql-driver/mysql|filippo.io/edwards25519`,
	"mongo":    `go.mongodb.org/|github.com/(klauspost|xdg-go|youmark)/|golang.org/x/`,
	"sqlite":   `modernc.org/|github.com/(dustin|mattn|ncruces|remyoudompheng)/|golang.org/x/`,
	"nats":     `github.com/nats-io/(nats.go|nkeys|nuid)|github.com/klauspost/|golang.org/x/`,
	"franz-go": `github.com/twmb/franz-go/pkg/k(bin|err|go|msg|version)|github.com/twmb/franz-go/pkg/sasl|github.com/(klauspost|pierrec)/|golang.org/x/`,
	"amqp":     `github.com/rabbitmq/`,
	"go-redis": `github.com/(redis|cespare|zeebo|klauspost/cpuid)/|go.uber.org/atomic|golang.org/x/`,
	"aws":      `github.com/aws/(smithy-go|aws-sdk-go-v2/(aws|internal))`,
	"sqs":      `github.com/aws/aws-sdk-go-v2/service/sqs`,
	"sns":      `github.com/aws/aws-sdk-go-v2/service/sns`,
	"otel":     `go.opentelemetry.io/(auto|otel$|otel/(attribute|baggage|codes|internal|log|metric|propagation|semconv|trace))|github.com/(go-logr|cespare)/`,

	"nats-server":  `github.com/(nats-io|minio|antithesishq|google/go-tpm)/`,
	"properties":   `github.com/magiconair/properties|golang.org/x/text`,
	"aws config":   `github.com/aws/aws-sdk-go-v2/(config|credentials|feature/ec2/imds|service/(internal|signin|sso|sts))`,
	"command line": `github.com/(spf13|agnivade|mattn/go-isatty|inconshreveable)|go.yaml.in/|golang.org/x/`,
	"exporters":    `go.opentelemetry.io/|google.golang.org/|github.com/(prometheus|beorn7|cenkalti|cespare|go-logr|grpc-ecosystem|munnerz|pandatix)/`,
}

func matches(pattern, text string) bool { return regexp.MustCompile(pattern).MatchString(text) }

// forbidden returns those of a public package's dependencies that it must not have.
func forbidden(pkg string, deps []string) (found []string) {
	at := slices.IndexFunc(layers, func(l layer) bool { return matches("^"+l.pattern+"$", pkg) })
	if at < 0 {
		return []string{"anything, until it has a layer"}
	}
	l := layers[at]
	ours := regexp.MustCompile(l.pattern).ReplaceAllString(pkg, l.ours)
	for _, dep := range deps {
		host, _, _ := strings.Cut(dep, "/")
		allowed := !strings.Contains(host, ".") && dep != "testing" || dep == "github.com/google/uuid" || dep == "golang.org/x/time/rate"
		if inner, ok := strings.CutPrefix(dep, module); ok {
			allowed = matches("^(evtoutbox|internal/(bridge|identity|sleep|schedule)|"+ours+")$", inner)
		}
		if !allowed && !slices.ContainsFunc(l.drivers, func(name string) bool { return matches("^("+drivers[name]+")", dep) }) {
			found = append(found, dep)
		}
	}
	return found
}

func goList(t *testing.T, args ...string) (lines []string) {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), "go", append([]string{"list"}, args...)...)
	cmd.Dir, cmd.Stderr = root, &stderr
	output, err := cmd.Output()
	require.NoError(t, err, "%s", &stderr)
	return strings.Split(strings.TrimSpace(string(output)), "\n")
}

func TestAPackageLinksOnlyTheCoreAndItsOwnDriver(t *testing.T) {
	t.Parallel()
	public := 0
	for _, line := range goList(t, "-f", `{{.ImportPath}} {{join .Deps " "}}`, "./...") {
		fields := strings.Fields(line)
		pkg, deps := strings.TrimPrefix(fields[0], module), fields[1:]
		switch {
		case pkg == "cmd/evtoutbox":
			assert.NotContains(t, deps, module+"internal/testkit")
			assert.NotContains(t, deps, "pgregory.net/rapid")
		case !matches(`(^|/)(internal|examples)(/|$)`, pkg):
			public++
			assert.Empty(t, forbidden(pkg, deps), "%s must not link these", pkg)
		}
	}
	assert.GreaterOrEqual(t, public, len(layers))
}

func TestImportGuardRefuses(t *testing.T) {
	for _, c := range [][2]string{
		{"evtoutbox", "github.com/jackc/pgx/v5"},
		{"evtoutbox", module + "stores/memory"},
		{"evtoutbox", "testing"},
		{"stores/postgres", "modernc.org/sqlite"},
		{"stores/postgres", module + "stores/sqlite"},
		{"transports/natsjs", "github.com/nats-io/nats-server/v2/server"},
		{"transports/sns", "github.com/aws/aws-sdk-go-v2/service/sqs"},
		{"transports/sqs/driver", "github.com/aws/aws-sdk-go-v2/service/sns"},
		{"transports/webhook", module + "transports/cloudevents"},
		{"observe/telemetry", "go.opentelemetry.io/otel/sdk/trace"},
		{"relaycmd", "github.com/nats-io/nats.go"},
		{"relaycmd", module + "stores/sqlite/driver"},
		{"relaycmd", "github.com/jackc/pgx/v5"},
		{"relaycmd", "go.mongodb.org/mongo-driver/v2/mongo"},
		{"relaycmd", "modernc.org/sqlite"},
		{"relaycmd", "github.com/twmb/franz-go/pkg/kgo"},
		{"relaycmd", "github.com/rabbitmq/amqp091-go"},
		{"relaycmd", module + "stores/postgres/driver"},
		{"stores/unheard-of", "fmt"},
	} {
		assert.NotEmpty(t, forbidden(c[0], c[1:]), c)
	}
}

// breaches lists the imports that a rule forbids. The field is that of `go list`: Imports
// are direct, and Deps are through any chain.
func breaches(t *testing.T, field string, forbids func(pkg, dep string) bool, patterns ...string) (found []string) {
	t.Helper()
	for _, line := range goList(t, append([]string{"-f", "{{.ImportPath}} {{join ." + field + ` " "}}`}, patterns...)...) {
		paths := strings.Fields(line)
		require.NotEmpty(t, paths, "no package matches %v", patterns)
		pkg := strings.TrimPrefix(paths[0], module)
		for _, dep := range paths[1:] {
			if forbids(pkg, dep) {
				found = append(found, pkg+" imports "+dep)
			}
		}
	}
	return found
}

// isPrivileged allows an adapter only the internal packages in its own folder, which an
// outside one has too. What is in transports/internal is no adapter.
func isPrivileged(pkg, dep string) bool {
	folder := regexp.MustCompile(`^(stores|transports)/[^/]+`).FindString(pkg)
	inner, ours := strings.CutPrefix(dep, module)
	return ours && !strings.HasSuffix(folder, "/internal") &&
		matches(`(^|/)internal(/|$)`, inner) && !strings.HasPrefix(inner, folder+"/")
}

func TestAnAdapterImportsOnlyWhatAnOutsideOneCan(t *testing.T) {
	t.Parallel()
	assert.Empty(t, breaches(t, "Imports", isPrivileged, "./stores/...", "./transports/..."))

	for _, c := range [][2]string{
		{"stores/postgres", "internal/sleep"},
		{"stores/postgres", "stores/internal/shared"},
		{"stores/sqlite/internal/sqlitefile", "internal/sleep"},
		{"stores/sql", "stores/sqlite/internal/sqlitefile"},
		{"transports/kafka", "transports/internal"},
		{"transports/kafka/driver", "relaycmd/internal/config"},
	} {
		assert.True(t, isPrivileged(c[0], module+c[1]), c)
	}
}

func pointsIntoTheBinary(pkg, dep string) bool {
	return !matches(`^(relaycmd|cmd|examples)(/|$)`, pkg) && matches("^"+module+`(relaycmd|cmd)(/|$)`, dep)
}

func TestNoLibraryPackageImportsTheBinarys(t *testing.T) {
	t.Parallel()
	assert.Empty(t, breaches(t, "Deps", pointsIntoTheBinary, "./..."))

	for _, c := range [][2]string{
		{"stores/postgres/driver", "relaycmd"},
		{"driverkit", "relaycmd/internal/config"},
		{"internal/inspect", "relaycmd/internal/display"},
	} {
		assert.True(t, pointsIntoTheBinary(c[0], module+c[1]), c)
	}
}
