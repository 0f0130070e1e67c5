package sqlite_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/stores/sqlite"
)

const (
	workerFileVariable = "SQLITE_TEST_WORKER_FILE"
	workers            = 5
	messagesPerWorker  = 60
)

// work is one process that creates the outbox, enqueues on its own key, and
// relays whatever it finds by appending it to a log that all share.
func work(path, name string) error {
	ctx := context.Background()
	fmt.Println("ready")
	_, _ = io.Copy(io.Discard, os.Stdin) // The starting gun.
	db, err := sqlite.Open(path)
	if err != nil {
		return err
	}
	defer db.Close()
	store, err := sqlite.New(db, sqlite.Config{})
	if err != nil {
		return err
	}
	if err := store.Migrate(ctx); err != nil {
		return err
	}
	log, err := os.OpenFile(path+".log", os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	for n, claimed := 0, 0; n < messagesPerWorker || claimed > 0; n++ {
		if n < messagesPerWorker {
			if err := commit(ctx, db, store, evtoutbox.Message{Topic: "t", Key: name, Payload: []byte(strconv.Itoa(n))}); err != nil {
				return err
			}
			if n%4 != 3 {
				continue
			}
		}
		batch, err := store.Claim(ctx, evtoutbox.ClaimRequest{Limit: 3})
		if err != nil {
			return err
		}
		for _, msg := range batch.Messages() {
			fmt.Fprintf(log, "%s %s\n", msg.Key, msg.Payload)
		}
		if err := batch.Ack(ctx, batch.Messages()...); err != nil {
			return err
		}
		claimed = len(batch.Messages())
	}
	return nil
}

func TestExclusiveAndOrderedAmongProcessesThatRaceToCreateTheFile(t *testing.T) {
	path := newPath(t)
	gun, trigger, err := os.Pipe()
	require.NoError(t, err)
	defer gun.Close()
	var (
		processes [workers]*testkit.Process
		stderr    [workers]bytes.Buffer
	)
	for i := range workers {
		cmd := exec.CommandContext(t.Context(), os.Args[0], strconv.Itoa(i))
		cmd.Env, cmd.Stdin, cmd.Stderr = append(os.Environ(), workerFileVariable+"="+path), gun, &stderr[i]
		stdout, err := cmd.StdoutPipe()
		require.NoError(t, err)
		processes[i] = testkit.Start(t, cmd)
		_, err = io.ReadFull(stdout, make([]byte, len("ready\n")))
		require.NoError(t, err)
	}
	require.NoError(t, trigger.Close())
	for i, process := range processes {
		require.NoError(t, process.Wait(), "%s", &stderr[i])
	}

	log, err := os.ReadFile(path + ".log")
	require.NoError(t, err)
	next, total := map[string]int{}, 0
	for line := range strings.Lines(string(log)) {
		key, n, _ := strings.Cut(strings.TrimSpace(line), " ")
		require.Equal(t, strconv.Itoa(next[key]), n, "on key %s", key)
		next[key]++
		total++
	}
	require.Equal(t, workers*messagesPerWorker, total)
	require.Zero(t, scalar[int](t, open(t, path), "SELECT (SELECT count(*) FROM outbox) + (SELECT count(*) FROM outbox_claims)"))
}
