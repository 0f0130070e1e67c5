//go:build unix

package chaos

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	gomysql "github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit/mysqltest"
	"github.com/evtoutbox/outbox/stores/mysql"
)

// mysqlTellers makes 33 in all. InnoDB locks gaps, so producers could hinder each other.
const mysqlTellers = 11

func mysqlAlone(t *testing.T) database {
	cluster := mysqltest.Alone(t)
	return database{url: cluster.URL(), addrs: cluster.Addrs(), tellers: mysqlTellers, faults: []fault{
		serverFault("MySQL killed", func(s *strike) error {
			cluster.Kill()
			time.Sleep(s.hold)
			return s.serviceReturns(cluster.Restart())
		}),
	}}
}

func mysqlWithReplica(t *testing.T) database {
	cluster := mysqltest.WithReplica(t)
	return database{url: cluster.URL(), addrs: cluster.Addrs(), tellers: mysqlTellers, faults: []fault{
		serverFault("replica promoted", func(s *strike) error { return s.serviceReturns(cluster.FailOver()) }),
		// The restart shows relays the commits that were waiting for the replica, and the
		// failover then undoes them. None may have been sent.
		serverFault("lagging replica promoted", func(s *strike) error {
			cluster.CutReplication()
			time.Sleep(s.hold / 2)
			cluster.Kill()
			if err := cluster.Restart(); err != nil {
				return err
			}
			time.Sleep(s.lease)
			return s.serviceReturns(cluster.FailOver())
		}),
	}}
}

// mysqlBooks can cause no deadlock or lock timeout themselves. A posting locks one account,
// before anything else, and waits for that as long as it takes.
type mysqlBooks struct {
	sqlBooks

	outbox *mysql.Store
}

// create writes every account, since inserts of one key can deadlock when the first rolls back.
func (b mysqlBooks) create(ctx context.Context) error {
	rows := make([]string, accounts)
	for id := range rows {
		rows[id] = fmt.Sprintf("(%d, 0)", id)
	}
	err := b.sqlBooks.create(ctx)
	if err == nil {
		_, err = b.db.ExecContext(ctx, "INSERT INTO accounts VALUES "+strings.Join(rows, ", "))
	}
	return err
}

func (b mysqlBooks) post(ctx context.Context, p posting, lastWord func() error) error {
	tx, err := b.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback()
	exec := func(statement string, args ...any) {
		if err == nil {
			_, err = tx.ExecContext(ctx, statement, args...)
		}
	}
	if p.Account != canaryAccount {
		exec("SET innodb_lock_wait_timeout = 3600")
		if exec(fmt.Sprint("UPDATE accounts SET version = version + 1 WHERE id = ", p.Account)); err == nil {
			err = tx.QueryRowContext(ctx, fmt.Sprint("SELECT version FROM accounts WHERE id = ", p.Account)).Scan(&p.Version)
		}
	}
	exec("INSERT INTO postings VALUES (?, ?, ?, ?)", p.ID, p.Account, p.Version, p.Messages)
	// At the default of 50 s, the producer would give up before the server named the cause.
	if exec("SET innodb_lock_wait_timeout = 1"); err != nil {
		return err
	}
	if _, err := b.outbox.Enqueue(ctx, tx, p.messages()...); err != nil {
		return err
	}
	if err := lastWord(); err != nil {
		return err
	}
	return tx.Commit()
}

func (b mysqlBooks) unpublished(ctx context.Context, before time.Time) (id string, err error) {
	err = b.db.QueryRowContext(ctx, "SELECT coalesce(min(id), '') FROM outbox WHERE published_at IS NULL AND created_at <= ?", before.UTC()).Scan(&id)
	return id, err
}

func isLockedOut(err error) bool {
	const lockTimeout, deadlock = 1205, 1213
	reply, ok := errors.AsType[*gomysql.MySQLError](err)
	return ok && (reply.Number == lockTimeout || reply.Number == deadlock)
}

func TestCheckerCatchesALockThatHoldsUpProducers(t *testing.T) {
	t.Parallel()
	r := &run{t: t, database: database{url: mysqltest.MySQL.Database(t)}, broker: startBroker(t, 1), webhooks: new(webhooks)}
	r.openLogs()
	r.openStore()
	holder, err := r.store.MySQL.BeginTx(t.Context(), &sql.TxOptions{Isolation: sql.LevelRepeatableRead})
	require.NoError(t, err)
	defer holder.Rollback()
	_, err = holder.ExecContext(t.Context(), "DELETE FROM outbox WHERE id > ''") // It locks the gap.
	require.NoError(t, err)

	producer := r.newProcess("producer", role{Producer: &producerRole{Store: r.database.url, Rate: calmRate}}.command, r.tally.hearProducer)
	defer producer.Kill()
	assert.EventuallyWithT(t, func(t *assert.CollectT) {
		v, err := r.judge(nil)
		require.NoError(t, err)
		assert.ErrorContains(t, v.err(), "lock timeouts of producers")
	}, patience, 200*time.Millisecond)
}
