package cli

import (
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/evtoutbox/outbox/internal/connect"
)

// fileSuffix makes the name of the flag that reads a secret from a file.
const fileSuffix = "-file"

// flagsOf returns the command's flags, which its help lists as they are added.
func flagsOf(cmd *cobra.Command) *pflag.FlagSet {
	cmd.Flags().SortFlags = false
	return cmd.Flags()
}

func addSecretFlags(flags *pflag.FlagSet, secret *connect.Secret, name, usage string) {
	flags.StringVar(&secret.Value, name, "", usage)
	flags.StringVar(&secret.File, name+fileSuffix, "", "read --"+name+" from this `FILE`")
}

func addStoreFlags(flags *pflag.FlagSet, s *connect.StoreSettings) {
	addSecretFlags(flags, &s.URL, "store", "the database's `URL`: "+connect.StoreForms)
	flags.StringVar(&s.Table, "table", connect.DefaultTable, "the `NAME` of the outbox's table or collection")
	flags.StringVar(&s.Schema, "schema", "", "the `NAME` of its PostgreSQL schema (default: by search_path)")
}

// addTransportFlags adds what it takes to reach NATS, which other destinations
// share in part.
func addTransportFlags(flags *pflag.FlagSet, s *connect.TransportSettings, usage string) {
	addSecretFlags(flags, &s.URL, "transport", usage)
	flags.BoolVar(&s.TLS.Enabled, "tls", false, "require TLS of the destination; the other --tls flags imply it")
	flags.StringVar(&s.TLS.CAFile, "tls-ca", "", "trust the authorities in this PEM `FILE`, and not the system's")
	flags.StringVar(&s.TLS.CertFile, "tls-cert", "", "the PEM `FILE` of a client certificate, for mutual TLS")
	flags.StringVar(&s.TLS.KeyFile, "tls-key", "", "the PEM `FILE` of its key")
	flags.StringVar(&s.TLS.ServerName, "tls-server-name", "", "the `NAME` to expect in the server's certificate")
	addSecretFlags(flags, &s.BearerToken, "bearer-token", "a `TOKEN` for the webhook or NATS")
	flags.StringVar(&s.NATSCredentialsFile, "nats-creds", "", "a NATS user's .creds `FILE`")
}

// addDestinationFlags adds the rest of a transport's settings.
func addDestinationFlags(flags *pflag.FlagSet, s *connect.TransportSettings) {
	flags.StringVar(&s.TopicPrefix, "topic-prefix", "", "`TEXT` to put before each topic, for NATS or Kafka")
	flags.StringVar(&s.KafkaKeyHeader, "kafka-key-header", "", "take a record's key from the header of this `NAME`")
	flags.StringVar(&s.SASLMechanism, "sasl-mechanism", "", "Kafka's `MECHANISM`: plain, scram-sha-256 or scram-sha-512")
	flags.StringVar(&s.SASLUser, "sasl-user", "", "Kafka's user `NAME`")
	addSecretFlags(flags, &s.SASLPassword, "sasl-password", "Kafka's `PASSWORD`")
	flags.StringVar(&s.AMQPExchange, "amqp-exchange", "", "the `NAME` of the RabbitMQ exchange (default: the queue named as the topic)")
	addSecretFlags(flags, &s.WebhookSecrets, "webhook-secret", "sign webhooks with this whsec_ `SECRET`, or with several between spaces")
}
