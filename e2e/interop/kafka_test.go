//go:build unix

package interop_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/javatest"
	"github.com/evtoutbox/outbox/internal/testkit/kafkatest"
)

func TestBinaryOnHostedKafka(t *testing.T) {
	k := startHostedKafka(t)
	for name, test := range map[string]func(*testing.T){
		"java_reads": k.testJavaReads, "largest_batch": k.testLargestBatch, "oauth": k.testOAuth, "refusals": k.testRefusals,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t)
		})
	}
}

func (k *hostedKafka) testJavaReads(t *testing.T) {
	const keysPerCodec, ours = 20, "Outbox-Created-At,Outbox-Id,Outbox-Key,Outbox-Topic"
	codecs := []string{"none", "gzip", "snappy", "lz4", "zstd"} // In the protocol's order.
	k.CreateTopic(t, "ours", 7, "retention.ms=-1")
	k.CreateTopic(t, "javas", 7)
	u, payload := k.user(t, "--sasl-mechanism", "scram-sha-256"), bytes.Repeat([]byte("\x00\xffżółć"), 100)
	keys := map[string]string{}
	u.insert("empty", "ours", "a", "{}", []byte{})
	u.insert("shaped", "ours", "a",
		`{"Evtoutbox-Kafka-Tombstone": "true", "Evtoutbox-Kafka-Partition": "6", "Evtoutbox-Kafka-Timestamp": "2001-09-09T01:46:40.123Z"}`, []byte{})
	for _, codec := range codecs {
		for i := range keysPerCodec {
			id := fmt.Sprint(codec, "-", i)
			keys[id] = strings.Repeat("é", i%5) + id
			u.insert(id, "ours", keys[id], "{}", payload)
		}
		stop := u.relay("--kafka-compression", codec)
		u.awaitDrained()
		stop()
	}
	records, err := k.Records(t.Context(), "ours")
	require.NoError(t, err)
	for _, record := range records {
		if len(record.Value) > 0 {
			assert.Contains(t, string(record.Key), codecs[record.Attrs.CompressionType()])
		}
	}

	var stdout, stderr bytes.Buffer
	java := javatest.Command(javatest.Compile(t, kafkatest.ClassPath(t), filepath.Join("testdata", "ReadTopic.java")),
		"-Djava.io.tmpdir="+t.TempDir(), "ReadTopic", k.String(), "ours", "javas")
	java.Stdout, java.Stderr = &stdout, &stderr
	require.NoError(t, testkit.Start(t, java).Wait(), &stderr)
	read := map[string][]string{} // Our partition, Java's, the time, the key, the value and the headers' names.
	for line := range strings.Lines(stdout.String()) {
		read[strings.Fields(line)[0]] = strings.Fields(line)[1:]
	}
	require.Len(t, read, len(keys)+2)
	for id, key := range keys {
		assert.Equal(t, read[id][1], read[id][0], "the partition of %s", key)
		assert.Equal(t, []string{fmt.Sprintf("x%x", key), fmt.Sprintf("x%x", payload), ours}, read[id][3:])
	}
	assert.Equal(t, []string{"x61", "x", ours}, read["empty"][3:])
	assert.NotEqual(t, "6", read["empty"][0])
	assert.Equal(t, []string{"6", read["empty"][0], "1000000000123", "x61", "null",
		"Evtoutbox-Kafka-Partition,Evtoutbox-Kafka-Timestamp,Evtoutbox-Kafka-Tombstone," + ours}, read["shaped"])
}

func (k *hostedKafka) testLargestBatch(t *testing.T) {
	k.CreateTopic(t, "large", 1, "max.message.bytes="+strconv.Itoa(4<<20))
	u, payload := k.user(t, "--sasl-mechanism", "scram-sha-512"), make([]byte, 3<<20)
	_, _ = rand.Read(payload)
	u.insert("large", "large", "", "{}", payload)
	u.relay("--kafka-max-batch-bytes", strconv.Itoa(4<<20))
	u.awaitDrained()
	records, err := k.Records(t.Context(), "large")
	require.NoError(t, err)
	require.NotEmpty(t, records)
	assert.True(t, bytes.Equal(payload, records[0].Value))
}

func (k *hostedKafka) testOAuth(t *testing.T) {
	k.CreateTopic(t, "oauth", 1)
	u := k.user(t, "--sasl-mechanism", "oauthbearer", "--sasl-token-url", k.issuer.URL, "--sasl-scope", "kafka", "--sasl-extensions", "logicalCluster=one")
	u.relay()
	u.insert("first", "oauth", "", "{}", []byte{})
	u.awaitDrained()
	expiry := k.expiry.Load()
	u.eventually(func(context.Context) error {
		if time.Now().Unix() <= expiry {
			return errors.New("the tokens so far have not all expired")
		}
		return nil
	})
	u.insert("second", "oauth", "", "{}", []byte{})
	u.awaitDrained()
}

func (k *hostedKafka) testRefusals(t *testing.T) {
	const wrong = mark + "+wrong/1"
	oauth := k.user(t, "--sasl-mechanism", "oauthbearer", "--sasl-token-url", k.issuer.URL, "--tls-ca", k.certFile)
	oauth.checkFails("status 401 invalid_client", wrong, "--sasl-scope", "kafka")
	oauth.checkFails("the broker rejected the credentials", kafkaSecret, "--sasl-scope", "another")
	scram := k.user(t, "--sasl-mechanism", "scram-sha-512")
	scram.checkFails("the broker rejected the credentials", wrong, "--tls-ca", k.certFile)
	scram.checkFails("not another.test", kafkaSecret, "--tls-ca", k.certFile, "--tls-server-name", "another.test")
	scram.checkFails("speaking to a tls endpoint", kafkaSecret)
	k.user(t, "--sasl-mechanism", "plain").checkFails("the SASL mechanism", kafkaSecret, "--tls-ca", k.certFile)
}
