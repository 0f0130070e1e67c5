package interop_test

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/evtoutbox/outbox/transports/cloudevents"
	"github.com/evtoutbox/outbox/transports/kafka"
)

// kafkaAndKcat returns a transport and a way to run kcat, on the same cluster.
func kafkaAndKcat(t *testing.T) (transport *kafka.Transport, kcat func(stdin string, args ...string) string) {
	if _, err := exec.LookPath("kcat"); err != nil {
		require.Empty(t, os.Getenv("CI"), "install kcat: %v", err)
		t.Skip("kcat is not installed")
	}
	cluster := kfake.MustCluster(kfake.NumBrokers(1), kfake.SeedTopics(7, "orders.placed", "theirs"))
	t.Cleanup(cluster.Close)
	client, err := kgo.NewClient(kgo.SeedBrokers(cluster.ListenAddrs()...))
	require.NoError(t, err)
	t.Cleanup(client.Close)
	transport, err = kafka.New(client, kafka.Config{})
	require.NoError(t, err)

	return transport, func(stdin string, args ...string) string {
		ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
		defer cancel()
		var stderr bytes.Buffer
		cmd := exec.CommandContext(ctx, "kcat", append([]string{"-b", cluster.ListenAddrs()[0]}, args...)...)
		cmd.Stdin, cmd.Stderr = strings.NewReader(stdin), &stderr
		out, err := cmd.Output()
		require.NoError(t, err, stderr.String())
		return string(out)
	}
}

func TestKcatReadsARecord(t *testing.T) {
	next, kcat := kafkaAndKcat(t)
	transport, err := cloudevents.New(next, cloudevents.Config{Binding: cloudevents.Kafka, Source: "/shop"})
	require.NoError(t, err)
	msg := message()
	for b := range 256 {
		msg.Payload = append(msg.Payload, byte(b))
	}
	require.NoError(t, transport.Publish(t.Context(), msg))

	fields := strings.SplitN(kcat("", "-C", "-t", msg.Topic, "-o", "beginning", "-c", "1", "-f", "%k|%h|%s"), "|", 3)
	require.Len(t, fields, 3)
	assert.Equal(t, msg.Key, fields[0])
	assert.ElementsMatch(t, []string{
		"Outbox-Id=order.42", "Outbox-Topic=orders.placed", "Outbox-Key=customer-7", "Outbox-Created-At=2024-03-01T12:00:00.123456Z",
		"ce_specversion=1.0", "ce_id=order.42", "ce_source=/shop", "ce_type=orders.placed", "ce_subject=42",
		"ce_time=2024-03-01T12:00:00.123456Z", "ce_partitionkey=customer-7", "content-type=application/json",
	}, strings.Split(fields[1], ","))
	assert.Equal(t, msg.Payload, []byte(fields[2]))
}

// librdkafka's murmur2_random is its copy of Java's partitioner.
func TestKcatPutsKeysOnTheSamePartitions(t *testing.T) {
	const keys = 50
	transport, kcat := kafkaAndKcat(t)
	var lines strings.Builder
	for i := range keys {
		msg := message()
		msg.Key = "clé-" + strconv.Itoa(i*i*i)
		require.NoError(t, transport.Publish(t.Context(), msg))
		fmt.Fprintf(&lines, "%s:value\n", msg.Key)
	}
	kcat(lines.String(), "-P", "-t", "theirs", "-K", ":", "-X", "partitioner=murmur2_random")

	placements := func(topic string) []string {
		return strings.Fields(kcat("", "-C", "-t", topic, "-o", "beginning", "-c", strconv.Itoa(keys), "-f", `%k@%p\n`))
	}
	ours := placements("orders.placed")
	require.Len(t, ours, keys)
	assert.ElementsMatch(t, placements("theirs"), ours)
}
