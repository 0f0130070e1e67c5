// Package driver adds Kafka to a build of the evtoutbox binary. See relaycmd.Main.
package driver

import (
	"errors"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/transports/cloudevents"
	"github.com/evtoutbox/outbox/transports/kafka"
)

// Driver opens kafka:// URLs.
//
// The TLS flags apply to the brokers. An OAuth token endpoint is verified against the system's
// certificate authorities, or SSL_CERT_FILE on Linux, and its redirects are not followed. A
// token is renewed when it is a minute old or halfway through its life, and is used until it
// expires while the endpoint is down. A secret that the endpoint refuses stops the relay at
// start.
func Driver() driverkit.Driver {
	return driverkit.Driver{
		Name: "Kafka", Schemes: []string{"kafka"}, Form: "kafka://HOST", Syntax: driverkit.HostOnly,
		Flags: []driverkit.Flag{
			{Name: "topic-prefix", Field: "TopicPrefix", Usage: "`TEXT` to put before each topic"},
			{Name: "kafka-key-header", Field: "KeyHeader", Usage: "take a record's key from the header of this `NAME`"},
			{Name: "kafka-compression", Usage: "the compression `CODEC`: none, gzip, snappy, lz4 or zstd (default: snappy)", Choices: []string{"none", "gzip", "snappy", "lz4", "zstd"}},
			{Name: "kafka-max-batch-bytes", Usage: "the largest batch or message in `BYTES`, before compression; match it to the topics' max.message.bytes (default: 1000012)"},
			{Name: "sasl-mechanism", Usage: "the SASL `MECHANISM`: " + mechanisms, Choices: []string{"plain", "scram-sha-256", "scram-sha-512", "oauthbearer"}},
			{Name: "sasl-user", Usage: "the SASL user's `NAME`, or the OAuth client ID"},
			{Name: "sasl-password", Kind: driverkit.Secret, Usage: "the SASL user's `PASSWORD`, or the OAuth client secret"},
			{Name: "sasl-token-url", Usage: "for oauthbearer, the `URL` of the token endpoint, which is asked with client credentials"},
			{Name: "sasl-scope", Usage: "for oauthbearer, the `SCOPES` to ask for, separated by spaces"},
			{Name: "sasl-extensions", Usage: "for oauthbearer, `NAME=VALUE` pairs for the broker, separated by commas"},
		},
		TLSSchemes: []string{"kafka"}, Events: cloudevents.Kafka,
		OpenTransport: open, Classify: classify,
	}
}

func open(req driverkit.TransportRequest) (*driverkit.Transport, error) {
	options, err := batching(req.Flags)
	if err != nil {
		return nil, err
	}
	options = append(options, kgo.ClientID(driverkit.ClientName))
	if login, err := login(req.Request); err != nil {
		return nil, err
	} else if login != nil {
		options = append(options, kgo.SASL(login))
	}
	if req.TLS != nil {
		options = append(options, kgo.DialTLSConfig(req.TLS))
	}
	client, err := kafka.Connect("kafka://"+strings.Join(req.URL.Hosts, ","), options...)
	if err != nil {
		return nil, driverkit.BadURL("URL", err)
	}
	transport, err := kafka.New(client, kafka.Config{TopicPrefix: req.Flags["topic-prefix"], KeyHeader: req.Flags["kafka-key-header"]})
	if err != nil {
		client.Close()
		return nil, err
	}
	return &driverkit.Transport{Transport: transport, Close: client.Close, Verify: verifyPrefix(client, req.Flags["topic-prefix"])}, nil
}

func batching(flags map[string]string) (options []kgo.Opt, _ error) {
	if name := flags["kafka-compression"]; name != "" {
		codec, ok := map[string]kgo.CompressionCodec{
			"none": kgo.NoCompression(), "gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(), "lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
		}[name]
		if !ok {
			return nil, evtoutbox.BadSetting("kafka-compression", "must be none, gzip, snappy, lz4 or zstd")
		}
		options = append(options, kgo.ProducerBatchCompression(codec))
	}
	if text := flags["kafka-max-batch-bytes"]; text != "" {
		const least, most = 1 << 10, 64 << 20
		size, err := strconv.ParseInt(text, 10, 32)
		if err != nil || size < least || size > most {
			return nil, evtoutbox.BadSetting("kafka-max-batch-bytes", "must be a number of bytes from %d to %d", least, most)
		}
		options = append(options, kgo.ProducerBatchMaxBytes(int32(size)))
	}
	return options, nil
}

func classify(err error) driverkit.Cause {
	if reply, ok := errors.AsType[*kerr.Error](err); ok {
		return driverkit.Cause{Code: reply.Message} // The client's own name for the code.
	}
	if errors.Is(err, errNoToken) {
		return driverkit.Cause{Text: errNoToken.Error()}
	}
	return driverkit.Cause{}
}
