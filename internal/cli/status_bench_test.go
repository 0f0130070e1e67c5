package cli_test

import (
	"io"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/cli"
	"github.com/evtoutbox/outbox/internal/testkit"
)

// The first thousand are abandoned, and each holds a key with 99 behind it.
const millionSQL = `
SET session_replication_role = replica; -- Skips the triggers.
INSERT INTO outbox (id, topic, ordering_key, payload, state, reason, last_error)
SELECT lpad(n::text, 7, '0'), 'topic-' || n % 10, 'key-' || n % 10000, repeat('x', 256)::bytea,
       CASE WHEN n <= 1000 THEN 'abandoned' ELSE 'new' END,
       CASE WHEN n <= 1000 THEN 'permanent' END, CASE WHEN n <= 1000 THEN 'refused ' || n % 3 END
FROM generate_series(1, 1000000) AS n;
ANALYZE outbox`

// BenchmarkStatusOfAMillionMessages times the whole command, connecting included.
func BenchmarkStatusOfAMillionMessages(b *testing.B) {
	store := testkit.Postgres(b)
	do := func(b *testing.B, args ...string) {
		var stderr output
		process := cli.Process{Args: append(args, "--store", store), Getenv: func(string) string { return "" }, Stdout: io.Discard, Stderr: &stderr}
		require.Zero(b, cli.Run(b.Context(), process), "%s", &stderr)
	}
	do(b, "migrate")
	conn, err := pgx.Connect(b.Context(), store)
	require.NoError(b, err)
	defer conn.Close(b.Context())
	_, err = conn.Exec(b.Context(), millionSQL)
	require.NoError(b, err)

	for _, flag := range []string{"--details", "--json", "--exact"} {
		b.Run(flag, func(b *testing.B) {
			for b.Loop() {
				do(b, "status", flag)
			}
		})
	}
}
