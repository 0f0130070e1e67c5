// Command evtoutbox sets up an outbox, relays its messages and reports on it.
// Run it with no arguments for the list of commands.
package main

import (
	"github.com/evtoutbox/outbox/relaycmd"
	mongodb "github.com/evtoutbox/outbox/stores/mongodb/driver"
	mysql "github.com/evtoutbox/outbox/stores/mysql/driver"
	postgres "github.com/evtoutbox/outbox/stores/postgres/driver"
	sqlite "github.com/evtoutbox/outbox/stores/sqlite/driver"
	kafka "github.com/evtoutbox/outbox/transports/kafka/driver"
	natsjs "github.com/evtoutbox/outbox/transports/natsjs/driver"
	rabbitmq "github.com/evtoutbox/outbox/transports/rabbitmq/driver"
	redis "github.com/evtoutbox/outbox/transports/redis/driver"
	sns "github.com/evtoutbox/outbox/transports/sns/driver"
	sqs "github.com/evtoutbox/outbox/transports/sqs/driver"
	webhook "github.com/evtoutbox/outbox/transports/webhook/driver"
)

func main() {
	relaycmd.Main(
		postgres.Driver(),
		mysql.Driver(),
		mongodb.Driver(),
		sqlite.Driver(),
		natsjs.Driver(),
		kafka.Driver(),
		rabbitmq.Driver(),
		redis.Driver(),
		sqs.Driver(),
		sns.Driver(),
		webhook.Driver(),
	)
}
