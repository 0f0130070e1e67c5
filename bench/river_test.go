package bench

import (
	"context"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
)

var riverPeer = entrant{"River", openRiver}

type publishArgs struct {
	Topic   string `json:"topic"`
	Payload []byte `json:"payload"`
}

func (publishArgs) Kind() string { return "publish" }

// riverQueue has one job for each message. A job counts as finished at the broker's
// ack, before River has stored that, which is in River's favour.
type riverQueue struct {
	river.WorkerDefaults[publishArgs]

	schema schema
	client *river.Client[pgx.Tx]
	to     *stream
	w      watcher
}

func openRiver(t testing.TB, s site) queue {
	t.Helper()
	q := &riverQueue{schema: s.db.(postgresServer).newSchema(t, s)}
	driver := riverpgxv5.New(q.schema.Pool)
	migrator, err := rivermigrate.New(driver, &rivermigrate.Config{Schema: q.schema.name, Logger: errorsOnly})
	require.NoError(t, err)
	_, err = migrator.Migrate(t.Context(), rivermigrate.DirectionUp, nil)
	require.NoError(t, err)
	workers := river.NewWorkers()
	river.AddWorker(workers, q)
	q.client, err = river.NewClient(driver, &river.Config{
		Schema: q.schema.name, Logger: errorsOnly, Workers: workers,
		// Its defaults favour an idle database over speed.
		Queues:            map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: 2000}},
		FetchCooldown:     2 * time.Millisecond,
		FetchPollInterval: peerPoll,
	})
	require.NoError(t, err)
	return q
}

func (q *riverQueue) Work(ctx context.Context, job *river.Job[publishArgs]) error {
	err := q.to.publish(ctx, q.w, plainMessage{strconv.FormatInt(job.ID, 10), job.Args.Topic, job.Args.Payload})
	if err == nil {
		q.w.finish(1)
	}
	return err
}

func (q *riverQueue) fill(t testing.TB, size backlog) {
	t.Helper()
	job := river.InsertManyParams{Args: publishArgs{size.topic, payload(size.payloadBytes)}}
	for jobs := range slices.Chunk(slices.Repeat([]river.InsertManyParams{job}, size.messages), 10_000) {
		_, err := q.client.InsertManyFast(t.Context(), jobs)
		require.NoError(t, err)
	}
	q.schema.exec(t, "ANALYZE river_job")
}

func (q *riverQueue) produce(ctx context.Context, msg evtoutbox.Message, committing func()) error {
	return q.schema.commit(ctx, committing, func(tx pgx.Tx) error {
		_, err := q.client.InsertTx(ctx, tx, publishArgs{msg.Topic, msg.Payload}, nil)
		return err
	})
}

func (q *riverQueue) deliver(ctx context.Context, to *stream, w watcher) error {
	q.to, q.w = to, w
	if err := q.client.Start(context.WithoutCancel(ctx)); err != nil {
		return err
	}
	<-ctx.Done()
	return q.client.Stop(context.WithoutCancel(ctx))
}
