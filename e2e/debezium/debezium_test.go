//go:build unix

package debezium

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/debeziumtest"
	"github.com/evtoutbox/outbox/internal/testkit/kafkatest"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
)

var all = flag.Bool("all", false, "compare every configuration, and not only CI's few")

func TestMain(m *testing.M) { testkit.Main(m) }

func TestRecordsAreDebeziums(t *testing.T) {
	cluster := kafkatest.NewCluster(t, kafkatest.Options{Settings: []string{"auto.create.topics.enable=true", "num.partitions=5", "log.retention.ms=-1"}})
	worker := debeziumtest.NewWorker(t, cluster, false)
	require.NoError(t, worker.Start())
	postgres, mysql := debeziumtest.Postgres(t), debeziumtest.MySQL(t, "--innodb-flush-method=nosync", "--sync-binlog=0")
	program := testkit.BuildBinary(t, "github.com/evtoutbox/outbox/cmd/evtoutbox")

	for i, c := range configurations {
		if !c.inCI && !*all {
			continue
		}
		t.Run(map[bool]string{false: "postgres/", true: "mysql/"}[c.mysql]+c.name, func(t *testing.T) {
			t.Parallel()
			r := &run{T: t, configuration: c, cluster: cluster, program: program, word: fmt.Sprintf("case%02d", i)}
			if c.mysql {
				_, err := debeziumtest.Open(t, mysql).Exec("CREATE DATABASE " + r.word)
				require.NoError(t, err)
				r.url = testkit.WithPath(t, mysql, r.word)
			} else {
				r.url = pgtest.DatabaseAt(t, postgres)
			}
			r.compare(worker)
		})
	}
}

// A run is one configuration's turn.
type run struct {
	*testing.T
	configuration
	cluster            *kafkatest.Cluster
	program, url, word string
}

const lastKey = "987654321"

func (r *run) compare(worker *debeziumtest.Worker) {
	db := debeziumtest.Open(r, r.url)
	r.createTable(db)
	more := map[string]string{"errors.tolerance": "all"} // To pass over a row that we abandon.
	for _, line := range r.connector {
		key, value, _ := strings.Cut(strings.NewReplacer("~", "transforms.outbox.", "@", r.word).Replace(line), "=")
		more[key] = value
	}
	config := debeziumtest.Config(r, r.url, "events", more)
	worker.Add(r, r.url, config)
	r.adopt(debeziumtest.File(r, config))

	// Two usual rows share a key, and the last shows that Debezium has seen the rest.
	rows := slices.Concat([]row{{"aggregateid": "1"}, {"aggregateid": "1"}}, r.rows, []row{{"aggregateid": lastKey}})
	r.insert(db, rows)
	require.NoError(r, testkit.Retry(testkit.StartTimeout, nil, func(ctx context.Context) error {
		theirs, _, err := r.records(ctx)
		if !slices.ContainsFunc(theirs, func(record *kgo.Record) bool { return strings.Contains(string(record.Key), lastKey) }) {
			return errors.Join(errors.New("the last row has not come from Debezium"), err, worker.Failure(ctx, config["name"]))
		}
		return err
	}))

	abandoned := r.relay()
	theirs, ours, err := r.records(r.Context())
	require.NoError(r, err)
	assert.Equal(r, r.unsendable, abandoned, "rows abandoned")
	assert.Len(r, ours, len(rows)-abandoned, "each other row is sent once")
	want, got := describe(theirs), describe(ours)
	for _, key := range slices.Sorted(maps.Keys(want)) {
		assert.Equal(r, want[key], got[key], "Debezium's records and ours, on %s", key)
		delete(got, key)
	}
	assert.Empty(r, got, "records that only we sent")
	r.Logf("%d records compared", len(theirs))
}

func (r *run) quote(column string) string {
	if name, ok := r.renamed[column]; ok {
		column = name
	}
	if r.mysql {
		return "`" + column + "`"
	}
	return `"` + column + `"`
}

func (r *run) createTable(db *sql.DB) {
	types := map[string]string{"id": "uuid PRIMARY KEY", "aggregatetype": "varchar(255) NOT NULL", "aggregateid": "varchar(255)", "type": "varchar(255)", "payload": "jsonb"}
	before, after := "CREATE TYPE mood AS ENUM ('OrderPlaced'); ", ""
	if r.mysql {
		types["id"], types["payload"], before, after = "char(36) PRIMARY KEY", "json", "", " CHARSET utf8mb4"
	}
	for _, column := range r.columns {
		name, typ, _ := strings.Cut(column, " ")
		types[name] = typ
	}
	var columns []string
	for _, name := range slices.Sorted(maps.Keys(types)) {
		columns = append(columns, r.quote(name)+" "+types[name])
	}
	_, err := db.Exec(before + "CREATE TABLE events (" + strings.Join(columns, ", ") + ")" + after)
	require.NoError(r, err)
}

// insert deletes the rows before it commits, as Quarkus does.
func (r *run) insert(db *sql.DB, rows []row) {
	for first := 0; first < len(rows); first += 10 {
		tx, err := db.Begin()
		require.NoError(r, err)
		for n := first; n < min(first+10, len(rows)); n++ {
			values := row{"id": fmt.Sprintf("00000000-0000-4000-8000-%012d", n), "aggregatetype": "@Order", "aggregateid": fmt.Sprint(1000 + n), "type": "OrderPlaced", "payload": `{"total": 12.5}`}
			if r.id != nil {
				values["id"] = r.id(n)
			}
			maps.Copy(values, rows[n])
			var columns, places []string
			var args []any
			for column, value := range values {
				if text, ok := value.(string); ok && column == "aggregatetype" {
					value = strings.ReplaceAll(text, "@", r.word)
				}
				columns, args = append(columns, r.quote(column)), append(args, value)
				places = append(places, map[bool]string{false: fmt.Sprint("$", len(args)), true: "?"}[r.mysql])
			}
			_, err := tx.Exec("INSERT INTO events ("+strings.Join(columns, ", ")+") VALUES ("+strings.Join(places, ", ")+")", args...)
			require.NoError(r, err, "%.200v", rows[n])
		}
		_, err = tx.Exec("DELETE FROM events")
		require.NoError(r, errors.Join(err, tx.Commit()))
	}
}

func (r *run) command(args ...string) *exec.Cmd {
	return exec.Command(r.program, append(args, "--store", r.url)...)
}

func (r *run) adopt(file string) {
	require.NoError(r, testkit.RunToEnd(r.command("migrate"), testkit.CommandTimeout))
	args := []string{"adopt", "--debezium", file}
	if r.mysql {
		args = append(args, "--writers-lock-first")
	}
	require.NoError(r, testkit.RunToEnd(r.command(args...), testkit.CommandTimeout))
}

// relay delivers all that it can, and returns how many messages it abandoned.
func (r *run) relay() int {
	relay := testkit.Start(r, r.command("relay", "--transport", r.cluster.URL()))
	defer relay.Kill()
	var counts struct{ Pending, Processing, Retrying, Abandoned int }
	require.NoError(r, testkit.Retry(testkit.CommandTimeout, relay.Exited(), func(context.Context) error {
		output, _ := r.command("status", "--json").Output() // It exits 1 if a message is abandoned.
		if err := json.Unmarshal(output, &counts); err != nil || counts.Pending+counts.Processing+counts.Retrying > 0 {
			return errors.Join(fmt.Errorf("not all is delivered: %s", output), err)
		}
		return nil
	}))
	return counts.Abandoned
}

// records reads the configuration's topics, to which both write.
func (r *run) records(ctx context.Context) (theirs, ours []*kgo.Record, _ error) {
	cluster, err := kmsg.NewPtrMetadataRequest().RequestWith(ctx, r.cluster)
	if err != nil {
		return nil, nil, err
	}
	for _, topic := range cluster.Topics {
		if !strings.Contains(*topic.Topic, r.word) {
			continue
		}
		records, err := r.cluster.Records(ctx, *topic.Topic)
		if err != nil {
			return nil, nil, err
		}
		for _, record := range records {
			if slices.ContainsFunc(record.Headers, func(h kgo.RecordHeader) bool { return h.Key == evtoutbox.HeaderID }) {
				ours = append(ours, record)
			} else {
				theirs = append(theirs, record)
			}
		}
	}
	return theirs, ours, nil
}

// byChance has the parts of headers that Debezium draws anew: the ID of its run, and of its own span.
var byChance = map[string]*regexp.Regexp{
	"__debezium.context.runId": regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`),
	"traceparent":              regexp.MustCompile(`-[0-9a-f]{16}-`),
}

// describe returns all that a consumer can see, for each topic and key in its order.
func describe(records []*kgo.Record) map[string][]string {
	described := map[string][]string{}
	for _, record := range records {
		text, pinned := "value "+show(record.Value), false
		for _, header := range record.Headers {
			if pattern := byChance[header.Key]; pattern != nil {
				header.Value = pattern.ReplaceAll(header.Value, []byte("*"))
			}
			if !slices.Contains([]string{evtoutbox.HeaderID, evtoutbox.HeaderTopic, evtoutbox.HeaderKey, evtoutbox.HeaderCreatedAt}, header.Key) {
				text += fmt.Sprintf(", %s %s", header.Key, show(header.Value))
			}
			pinned = pinned || header.Key == "part" && header.Value != nil
		}
		if record.Timestamp.Year() <= 2020 { // Any later one is the time of sending.
			text += fmt.Sprint(", timestamp ", record.Timestamp.UnixMilli())
		}
		line := record.Topic + ", key " + show(record.Key)
		if record.Key != nil || pinned {
			line += fmt.Sprint(", partition ", record.Partition)
		}
		described[line] = append(described[line], text)
		if record.Key == nil { // These have no order.
			slices.Sort(described[line])
		}
	}
	return described
}

func show(data []byte) string {
	switch {
	case data == nil:
		return "null"
	case len(data) > 5000:
		return fmt.Sprintf("%.100q with the SHA-256 %x", data, sha256.Sum256(data))
	}
	return fmt.Sprintf("%#q", data)
}
