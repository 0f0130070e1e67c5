package bench

import (
	"context"
	"database/sql"
	"fmt"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/evtoutbox/outbox/bench/internal/figures"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/debeziumtest"
	"github.com/evtoutbox/outbox/internal/testkit/kafkatest"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
)

// BenchmarkDebezium carries the same table to real Kafka by Debezium, and by `evtoutbox adopt`
// and a relay. Each has its own database server, since Debezium would read the other's log,
// and one process through all rounds, so that Java is warm.
func BenchmarkDebezium(b *testing.B) {
	cluster := kafkatest.NewCluster(b, kafkatest.Options{FullSpeed: true})
	b.Run("postgres", func(b *testing.B) {
		sideBySide(b, cluster, "PostgreSQL", 40_000, debeziumtest.Postgres(b), pgtest.Alone(b, "max_wal_size=1GB").URL())
	})
	b.Run("mysql", func(b *testing.B) {
		options := []string{"--innodb-buffer-pool-size=1G", "--innodb-redo-log-capacity=1G"}
		sideBySide(b, cluster, "MySQL", 20_000, debeziumtest.MySQL(b, options...), debeziumtest.MySQL(b, options...)+"?ssl-mode=DISABLED")
	})
}

func sideBySide(b *testing.B, cluster *kafkatest.Cluster, database string, backlog int, theirURL, ourURL string) {
	theirs, ours := newPipeline(b, cluster, theirURL), newPipeline(b, cluster, ourURL)
	theirs.byDebezium(b, cluster)
	ours.byRelay(b, cluster)
	var version string
	require.NoError(b, ours.db.QueryRow("SELECT version()").Scan(&version))
	version = strings.Fields(strings.TrimPrefix(version, database))[0]
	servers := []string{database + " " + version, "Kafka " + kafkatest.Version(), "Debezium " + debeziumtest.Version}

	run := func(name string, measure func(*pipeline, testing.TB) figures.Sample) {
		b.Run(name, func(b *testing.B) {
			compareOn(b, servers, otherRounds,
				contender{"Debezium", func(t testing.TB) figures.Sample { return measure(theirs, t) }},
				contender{"evtoutbox", func(t testing.TB) figures.Sample { return measure(ours, t) }})
		})
	}
	theirs.drain(b, scaled(10_000))
	ours.drain(b, scaled(10_000))
	run("producers", (*pipeline).produce)
	run("drain", func(p *pipeline, t testing.TB) figures.Sample { return p.drain(t, scaled(backlog)) })
	run("latency", (*pipeline).latency)
	run("start", (*pipeline).restart)
}

// A pipeline is an outbox table, the process that delivers it, and a consumer that times each row.
type pipeline struct {
	url     string
	db      *sql.DB
	config  map[string]string
	process *testkit.Node
	start   func(context.Context) error
	watch   stopwatch
	rows    atomic.Int64
}

func newPipeline(b *testing.B, cluster *kafkatest.Cluster, url string) *pipeline {
	p := &pipeline{url: url, db: debeziumtest.Open(b, url), watch: stopwatch{committed: map[uint64]time.Time{}}}
	p.db.SetMaxOpenConns(steadyWriters)
	p.db.SetMaxIdleConns(steadyWriters)
	id, payload := "uuid", "jsonb"
	if strings.HasPrefix(url, "mysql") {
		id, payload = "char(36)", "json"
	}
	_, err := p.db.Exec("CREATE TABLE events (id " + id + " PRIMARY KEY, aggregatetype varchar(255), aggregateid varchar(255), type varchar(255), payload " + payload + ")")
	require.NoError(b, err)

	name := scratchName()
	cluster.CreateTopic(b, name+".Order", 6)
	p.config = debeziumtest.Config(b, url, "events", map[string]string{
		"key.converter":   "org.apache.kafka.connect.storage.StringConverter",
		"value.converter": "org.apache.kafka.connect.json.JsonConverter", "value.converter.schemas.enable": "false",
		"transforms.outbox.table.expand.json.payload":         "true",
		"transforms.outbox.table.fields.additional.placement": "type:header:eventType",
		"transforms.outbox.route.topic.replacement":           name + ".${routedByValue}",
		"poll.interval.ms": "5", // The default, 500, would be most of its latency.
	})
	if strings.HasPrefix(url, "mysql") {
		p.config["database.ssl.mode"], p.config["database.allowPublicKeyRetrieval"] = "disabled", "true"
		p.config["schema.history.internal"] = "io.debezium.storage.file.history.FileSchemaHistory" // It must outlive a restart.
		p.config["schema.history.internal.file.filename"] = filepath.Join(b.TempDir(), "history")
	}
	consumer, err := kgo.NewClient(kgo.SeedBrokers(cluster.Seeds...), kgo.ConsumeTopics(name+".Order"))
	require.NoError(b, err)
	b.Cleanup(consumer.Close)
	go func() {
		for fetches := kgo.Fetches(nil); !fetches.IsClientClosed(); {
			fetches = consumer.PollFetches(context.Background())
			fetches.EachRecord(func(r *kgo.Record) { p.watch.stop(r.Value[len(`{"n":"`):]) })
		}
	}()
	return p
}

func (p *pipeline) byDebezium(b *testing.B, cluster *kafkatest.Cluster) {
	worker := debeziumtest.NewWorker(b, cluster, true)
	require.NoError(b, worker.Start())
	worker.Add(b, p.url, p.config)
	p.process, p.start = worker.Node, func(ctx context.Context) error {
		if err := worker.Start(); err != nil {
			return err
		}
		return worker.Call(ctx, http.MethodPut, "/connectors/"+p.config["name"]+"/config", p.config, nil)
	}
}

func (p *pipeline) byRelay(b *testing.B, cluster *kafkatest.Cluster) {
	program := buildBinary(b)
	command := func(args ...string) *exec.Cmd { return exec.Command(program, append(args, "--store", p.url)...) }
	require.NoError(b, testkit.RunToEnd(command("migrate"), testkit.CommandTimeout))
	require.NoError(b, testkit.RunToEnd(command("adopt", "--debezium", debeziumtest.File(b, p.config), "--writers-lock-first"), testkit.CommandTimeout))
	p.process = testkit.NewNode(b, "relay", func(*testkit.Node) (*exec.Cmd, error) { return command("relay", "--transport", cluster.URL()), nil })
	p.process.Ready = func(context.Context) error { return nil }
	p.start = func(context.Context) error { return p.process.Start() }
	require.NoError(b, p.start(interrupted))
}

// commit inserts rows in one transaction. Each payload begins with its number, in the stopwatch's eight bytes.
func (p *pipeline) commit(ctx context.Context, count int) error {
	const rest = `"note":"Leave it with the neighbour if nobody is at home","lines":[{"sku":"A-100-BLUE","count":2,"price":19.95},` +
		`{"sku":"B-200-GREEN","count":1,"price":5.25}],"total":45.15,"currency":"EUR","customer":{"id":81234,"name":"Ada Example"}}`
	rows, last := make([]string, count), p.rows.Add(int64(count))
	for i := range rows {
		n := last - int64(count-1-i)
		rows[i] = fmt.Sprintf(`('00000000-0000-7000-8000-%012d', 'Order', 'order-%d', 'OrderPlaced', '{"n":"%08[1]d",%[3]s')`, n, n%manyKeys, rest)
	}
	tx, err := p.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback()
	if _, err := tx.ExecContext(ctx, "INSERT INTO events VALUES "+strings.Join(rows, ", ")); err != nil {
		return err
	}
	for i := range rows {
		p.watch.start(fmt.Appendf(nil, "%08d", last-int64(i)))
	}
	return tx.Commit()
}

// drain freezes the process while the backlog is written, so that its start is not timed.
func (p *pipeline) drain(t testing.TB, count int) figures.Sample {
	const batch = 100
	require.NoError(t, p.process.Freeze())
	for left := count; left > 0; left -= batch {
		require.NoError(t, p.commit(t.Context(), min(left, batch)))
	}
	began := time.Now()
	require.NoError(t, p.process.Thaw())
	require.Len(t, p.watch.collect(t.Context(), t), count)
	rate := float64(count) / time.Since(began).Seconds()

	process, err := procfs.NewProc(p.process.PID())
	require.NoError(t, err)
	status, err := process.NewStatus()
	require.NoError(t, err)
	return figures.Sample{figures.Rate: rate, figures.Resident: float64(status.VmHWM) / (1 << 20)}
}

// under returns the time of each row, and how long the producers took.
func (p *pipeline) under(t testing.TB, l load) (milliseconds []float64, took time.Duration) {
	for _, part := range []float64{warmUp, 1} {
		began := time.Now()
		require.NoError(t, l(t.Context(), part, func() error { return p.commit(t.Context(), 1) }))
		took = time.Since(began)
		milliseconds = p.watch.collect(t.Context(), t)
	}
	return milliseconds, took
}

func (p *pipeline) produce(t testing.TB) figures.Sample {
	times, took := p.under(t, flatOut(steadyWriters, 1500*time.Millisecond))
	return figures.Sample{figures.Rate: float64(len(times)) / took.Seconds(), figures.P50: times[len(times)/2]}
}

func (p *pipeline) latency(t testing.TB) figures.Sample {
	times, _ := p.under(t, trickle(2*time.Second))
	return figures.Sample{figures.P50: times[len(times)/2], figures.P99: times[len(times)*99/100]}
}

// restart times a new process until it has delivered a row that was waiting.
func (p *pipeline) restart(t testing.TB) figures.Sample {
	require.NoError(t, p.process.Terminate())
	require.NoError(t, p.commit(t.Context(), 1))
	began := time.Now()
	require.NoError(t, p.start(t.Context()))
	p.watch.collect(t.Context(), t)
	return figures.Sample{figures.Elapsed: time.Since(began).Seconds() * 1000}
}
