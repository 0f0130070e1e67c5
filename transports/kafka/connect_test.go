//go:build unix

package kafka_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/goleak"

	"github.com/evtoutbox/outbox/transports/internal/transporttest"
	"github.com/evtoutbox/outbox/transports/kafka"
)

func TestConnectReadsItsURL(t *testing.T) {
	client, err := kafka.Connect("kafka://127.0.0.1:1,[::1]:2/", kgo.ClientID("shop"))
	require.NoError(t, err)
	defer client.Close()
	assert.Equal(t, []string{"127.0.0.1:1", "[::1]:2"}, client.OptValue(kgo.SeedBrokers))
	assert.Equal(t, "shop", client.OptValue(kgo.ClientID))

	for _, url := range []string{"", "a:9092", "kafka://", "kafka://a,", "kafka://a/topic", "kafka://a?tls=true", "kafka://u:s3cret@a", "kafka://a:s3cret"} {
		_, err := kafka.Connect(url)
		transporttest.RequireBadSetting(t, err, "URL", "kafka://HOST:PORT")
		assert.NotContains(t, err.Error(), "s3cret")
	}
}

func TestClosingTheClientEndsTheTransportsOwn(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	cluster := kfake.MustCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "orders"))
	defer cluster.Close()
	for range 3 {
		client, err := kafka.Connect("kafka://" + cluster.ListenAddrs()[0])
		require.NoError(t, err)
		require.NoError(t, transporttest.Publish(t, newTransport(t, client), transporttest.Message("orders")))
		client.Close()
	}
}
