//go:build unix

package adopt

import (
	"context"
	"database/sql"
	"flag"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/debeziumtest"
	"github.com/evtoutbox/outbox/internal/testkit/kafkatest"
)

var cutOver = flag.Bool("cut-over", false, "cut over from a running Debezium, and go back")

// It follows the steps of docs/debezium.md.
func TestCutOverFromDebeziumAndBack(t *testing.T) {
	if !*cutOver {
		t.Skip("run make cut-over")
	}
	cluster := kafkatest.Shared(t)
	worker := debeziumtest.NewWorker(t, cluster, false)
	require.NoError(t, worker.Start())
	t.Run("PostgreSQL", func(t *testing.T) { cutOverAndBack(t, openRig(t, debeziumtest.Postgres(t)), cluster, worker) })
	t.Run("MySQL", func(t *testing.T) { cutOverAndBack(t, openRig(t, debeziumtest.MySQL(t)), cluster, worker) })
}

func cutOverAndBack(t *testing.T, r *rig, cluster *kafkatest.Cluster, worker *debeziumtest.Worker) {
	const converter = "org.apache.kafka.connect.storage.StringConverter"
	route := testkit.UniqueName()
	topic := "outbox.event." + route
	cluster.CreateTopic(t, topic, 4)
	r.exec("CREATE TABLE outbox " + outboxColumns + ", PRIMARY KEY (id))")
	config := debeziumtest.Config(t, r.url, "outbox", map[string]string{"key.converter": converter, "value.converter": converter})
	if !r.isPostgres { // It must outlive a stop.
		config["schema.history.internal"], config["schema.history.internal.file.filename"] = "io.debezium.storage.file.history.FileSchemaHistory", "history"
	}
	connector := func(method, path string, reply any) {
		require.NoError(t, worker.Call(t.Context(), method, "/connectors/"+config["name"]+path, nil, reply))
	}
	awaitConnector := func(what string, condition func() bool) {
		t.Helper()
		await(t, what, func() bool {
			time.Sleep(200 * time.Millisecond) // Each look is costly.
			require.NoError(t, worker.Failure(t.Context(), config["name"]))
			return condition()
		})
	}
	change := func(action, state string) {
		connector(http.MethodPut, "/"+action, nil)
		awaitConnector("the connector is "+state, func() bool {
			var status struct {
				Connector struct{ State string }
				Tasks     []struct{ State string }
			}
			connector(http.MethodGet, "/status", &status)
			return status.Connector.State == state && (state == "STOPPED" || len(status.Tasks) > 0 && status.Tasks[0].State == state)
		})
	}
	// firstArrivals also counts those that were the relay's.
	firstArrivals := func() (byKey map[string][]string, ours, all int) {
		records, err := cluster.Records(t.Context(), topic)
		require.NoError(t, err)
		byKey, partitions := map[string][]string{}, map[string]int32{}
		for _, record := range records {
			key, value := string(record.Key), string(record.Value)
			if partition, seen := partitions[key]; seen {
				require.Equal(t, partition, record.Partition, "a key stays in its partition")
			}
			if partitions[key] = record.Partition; slices.Contains(byKey[key], value) {
				continue
			}
			if byKey[key], all = append(byKey[key], value), all+1; slices.ContainsFunc(record.Headers, func(h kgo.RecordHeader) bool { return h.Key == "Outbox-Id" }) {
				ours++
			}
		}
		return byKey, ours, all
	}

	worker.Add(t, r.url, config)
	w := r.startWriters(func(ctx context.Context, tx *sql.Tx, key, payload string) error {
		id := uuid.NewString()
		_, err := tx.ExecContext(ctx, r.sql(insertRow+"($1, $2, $3, $4)"), id, route, key, payload)
		if err == nil {
			_, err = tx.ExecContext(ctx, r.sql("DELETE FROM outbox WHERE id = $1"), id)
		}
		return err
	})
	awaitConnector("Debezium delivers", func() bool { _, _, all := firstArrivals(); return all > 20 })

	r.must("migrate") // On MySQL, Debezium parses every statement of this.

	// Debezium lags when the trigger is made, so a relay that started at once would overtake it.
	change("pause", "PAUSED")
	w.goOn()
	w.goOn()
	file := debeziumtest.File(t, config)
	if !r.isPostgres { // The other tests' servers have no binary log.
		name, userURL := r.newUser()
		r.exec("GRANT ALL ON " + r.database() + ".* TO " + name)
		_, stderr, _ := r.run("adopt", "--debezium", file, "--store", userURL)
		require.Contains(t, stderr, "a trigger needs SUPER")
	}
	said := r.adopt("--debezium", file)
	hasPassed := func() bool {
		if r.isPostgres {
			return r.texts(regexp.MustCompile(`SELECT .*`).FindString(said))[0] == "true"
		}
		var reply struct {
			Offsets []struct {
				Offset struct {
					File string
					Pos  int
				}
			}
		}
		connector(http.MethodGet, "/offsets", &reply)
		point := regexp.MustCompile(`  (\S+):(\d+)`).FindStringSubmatch(said)
		position, _ := strconv.Atoi(point[2])
		return len(reply.Offsets) > 0 && fmt.Sprintf("%s %12d", reply.Offsets[0].Offset.File, reply.Offsets[0].Offset.Pos) >= fmt.Sprintf("%s %12d", point[1], position)
	}
	require.False(t, hasPassed())
	change("resume", "RUNNING")
	awaitConnector("Debezium has passed the trigger's creation", hasPassed)
	change("stop", "STOPPED")
	w.goOn()
	cmd := exec.Command(testkit.BuildBinary(t, binary), "relay", "--store", r.url, "--table", "evtoutbox", "--transport", cluster.URL())
	cmd.Stderr = os.Stderr
	relay := testkit.Start(t, cmd)
	awaitConnector("the relay delivers", func() bool { _, ours, _ := firstArrivals(); return ours > 200 })

	require.NoError(t, cmd.Process.Signal(os.Interrupt))
	require.NoError(t, relay.Wait())
	w.goOn()
	r.adopt("--debezium", file, "--undo")
	change("resume", "RUNNING")
	w.goOn()

	written, total := w.stop(), 0
	for _, payloads := range written {
		total += len(payloads)
	}
	awaitConnector("every event has arrived", func() bool { _, _, all := firstArrivals(); return all >= total })
	arrived, ours, _ := firstArrivals()
	assert.Equal(t, written, arrived)
	t.Logf("%d events, of which the relay was first with %d", total, ours)
}
