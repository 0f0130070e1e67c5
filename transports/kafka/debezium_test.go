//go:build unix

package kafka_test

import (
	"encoding/base64"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/transports/internal/transporttest"
	"github.com/evtoutbox/outbox/transports/kafka"
	"github.com/evtoutbox/outbox/transports/kafka/internal/router"
)

func TestAnAdoptedRowIsSentAsDebeziumsRecord(t *testing.T) {
	t.Parallel()
	topic := newTopic(t, anyCluster(t), 3)
	transport, err := kafka.New(newClient(t, topic.brokers), kafka.Config{TopicPrefix: topic.name[:2], KeyHeader: "id"})
	require.NoError(t, err)
	settings := router.Settings{
		Columns: []router.Column{{Optional: true}, {}, {Kind: router.Int32}, {Kind: router.Millis}},
		ID:      2, Key: 1, Route: 1, Partition: 2, Timestamp: 3, Template: topic.name[2:], KeyConverter: router.Schemaless, Tombstones: true,
	}
	when := time.Now().Add(-time.Minute).Truncate(time.Millisecond)
	columns := []string{"-"}
	for _, column := range []string{"order-1", "2", strconv.FormatInt(when.UnixMicro(), 10)} {
		columns = append(columns, base64.StdEncoding.EncodeToString([]byte(column)))
	}
	msg := evtoutbox.ClaimedMessage{Message: evtoutbox.Message{ID: "1", Topic: "any topic", Key: "order-1",
		Headers: map[string]string{router.SettingsHeader: settings.Encode(), router.ColumnsHeader: strings.Join(columns, ","), "id": "another", "added": "by a wrapper"}}}
	require.NoError(t, transporttest.Publish(t, transport, msg))
	assert.Len(t, msg.Headers, 4, "a retry needs them")

	records := topic.records(t)
	require.Len(t, records, 1)
	record := records[0]
	assert.Equal(t, `"order-1"`, string(record.Key))
	assert.Nil(t, record.Value)
	assert.EqualValues(t, 2, record.Partition)
	assert.Equal(t, when.UnixMilli(), record.Timestamp.UnixMilli())
	assert.Equal(t, kgo.RecordHeader{Key: "id", Value: []byte("2")}, record.Headers[0])
	var names []string
	for _, header := range record.Headers[1:] {
		names = append(names, header.Key)
	}
	assert.ElementsMatch(t, []string{"added", evtoutbox.HeaderID, evtoutbox.HeaderTopic, evtoutbox.HeaderKey, evtoutbox.HeaderCreatedAt}, names)

	msg.Headers[router.ColumnsHeader] = "-,-,-,-"
	assert.ErrorIs(t, transporttest.Publish(t, transport, msg), evtoutbox.ErrPermanent)
}
