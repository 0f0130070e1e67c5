package bench

import (
	"context"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
	"github.com/vgarvardt/gue/v5"
	"github.com/vgarvardt/gue/v5/adapter/pgxv5"

	"github.com/evtoutbox/outbox/evtoutbox"
)

var guePeer = entrant{"gue", openGue}

// gueTable is the table and index that gue's migrations make.
const gueTable = `
CREATE TABLE gue_jobs (
    job_id text PRIMARY KEY, priority smallint NOT NULL, run_at timestamptz NOT NULL, job_type text NOT NULL,
    args bytea NOT NULL, error_count integer NOT NULL DEFAULT 0, last_error text, queue text NOT NULL,
    created_at timestamptz NOT NULL, updated_at timestamptz NOT NULL
);
CREATE INDEX ON gue_jobs (queue, run_at, priority)`

// gueQueue has one job for each message, whose type is the topic. Like River's, it
// counts as finished at the broker's ack.
type gueQueue struct {
	schema schema
	client *gue.Client
}

func openGue(t testing.TB, s site) queue {
	t.Helper()
	sc := s.db.(postgresServer).newSchema(t, s)
	sc.exec(t, gueTable)
	client, err := gue.NewClient(pgxv5.NewConnPool(sc.Pool))
	require.NoError(t, err)
	return gueQueue{sc, client}
}

func (q gueQueue) fill(t testing.TB, size backlog) {
	t.Helper()
	body := payload(size.payloadBytes)
	var jobs []*gue.Job
	for n := range size.messages {
		if jobs = append(jobs, &gue.Job{Type: size.topic, Args: body}); len(jobs) == 1000 || n == size.messages-1 {
			require.NoError(t, q.client.EnqueueBatch(t.Context(), jobs))
			jobs = nil
		}
	}
	q.schema.exec(t, "ANALYZE gue_jobs")
}

func (q gueQueue) produce(ctx context.Context, msg evtoutbox.Message, committing func()) error {
	return q.schema.commit(ctx, committing, func(tx pgx.Tx) error {
		return q.client.EnqueueTx(ctx, &gue.Job{Type: msg.Topic, Args: msg.Payload}, pgxv5.NewTx(tx))
	})
}

func (q gueQueue) deliver(ctx context.Context, to *stream, w watcher) error {
	work := gue.WorkMap{topic: func(ctx context.Context, job *gue.Job) error {
		err := to.publish(ctx, w, plainMessage{job.ID.String(), job.Type, job.Args})
		if err == nil {
			w.finish(1)
		}
		return err
	}}
	// A worker holds a connection for each job. The default strategy sorts the whole
	// backlog for each too, where this one follows the index.
	workers, err := gue.NewWorkerPool(q.client, work, poolSize,
		gue.WithPoolPollStrategy(gue.RunAtPollStrategy), gue.WithPoolPollInterval(peerPoll),
		gue.WithPoolGracefulShutdown(context.Background))
	if err != nil {
		return err
	}
	return workers.Run(ctx)
}
