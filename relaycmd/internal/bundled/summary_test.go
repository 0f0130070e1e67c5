package bundled_test

import (
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/twmb/franz-go/pkg/kerr"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/schedule"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
	"github.com/evtoutbox/outbox/transports/webhook"
)

func TestASummaryHasOurWordsAndNoneOfAServers(t *testing.T) {
	const said = "what the server said"
	mistake := func(cause error) error { return evtoutbox.BadSetup(cause, "mend it") }
	for _, c := range []struct {
		err  error
		want string
	}{
		{errors.New(said), "an error whose text is in the log"},
		{evtoutbox.Unavailable(fmt.Errorf("%s: %w", said, &webhook.ReplyError{StatusCode: 503})), "it answers 503 Service Unavailable"},
		{fmt.Errorf("%s: %w", said, &net.OpError{Op: "dial", Err: os.NewSyscallError("connect", syscall.ECONNREFUSED)}), syscall.ECONNREFUSED.Error()},
		{&net.DNSError{Err: said}, "its name cannot be looked up"},
		{fmt.Errorf("%s: %w", said, jetstream.ErrNoStreamResponse), "no stream takes the subject"},
		{&jetstream.APIError{ErrorCode: 10077, Description: said}, "it answers with the error 10077"},
		{fmt.Errorf("%w: %s", kerr.NotEnoughReplicas, said), "it answers with the error NOT_ENOUGH_REPLICAS"},
		{&amqp.Error{Code: 404, Reason: said}, "it answers with the error 404"},
		{mongo.CommandError{Code: 13, Name: said, Message: said}, "it answers with the error 13"},
		{&pgconn.PgError{Code: "25006", Message: said}, "it answers with the error 25006 (it is read-only, or a standby)"},
		{mongo.CommandError{Code: 10107, Message: said}, "it answers with the error 10107 (it is read-only, or a standby)"},
		{&pgconn.PgError{Code: said}, "an error whose text is in the log"},
		{evtoutbox.ClientUnusable(errors.New(said)), "its client has failed, and is being replaced"},
		{fmt.Errorf("%s: %w", said, mistake(&pgconn.PgError{Code: "42501", Message: said})), "bad set-up: it answers with the error 42501; mend it"},
		{evtoutbox.ClientUnusable(mistake(errors.New(said))), "bad set-up: an error whose text is in the log; mend it"},
		{fmt.Errorf("%w: %w; mend it", evtoutbox.ErrSetup, errors.New(said)), "an error whose text is in the log"},
		{fmt.Errorf("%s: %w", said, fmt.Errorf("%w: mend it", evtoutbox.ErrSetup)), "bad set-up: mend it"},
		{fmt.Errorf("%s: %w", said, schedule.ErrNoAnswer), "it does not answer"},
		{errors.New("the store has not answered, " + said), "an error whose text is in the log"},
		{connect.Misuse("--store is required"), "--store is required"},
	} {
		assert.Equal(t, c.want, newConnector().Summary(c.err), "%v", c.err)
	}
}
