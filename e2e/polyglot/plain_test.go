//go:build unix

package polyglot

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
)

func TestNodesPgCannotDamageAPayloadInTheDocumentedCalls(t *testing.T) {
	node, url := program(t, "node"), migrated(t, pgtest.Database(t))
	program(t, "npm")
	require.NoError(t, buildService())
	page, err := os.ReadFile("../../docs/postgres.md")
	require.NoError(t, err)
	_, section, _ := strings.Cut(string(page), "\n## Enqueue from another language\n")
	section, _, _ = strings.Cut(section, "\n## ")
	var documented strings.Builder
	for _, block := range regexp.MustCompile("(?s)```js\n(.*?)```").FindAllStringSubmatch(section, -1) {
		documented.WriteString(block[1])
	}
	order, err := json.Marshal(deposit{Account: `C:\temp`, Note: note})
	require.NoError(t, err)

	script := exec.Command(node, "--input-type=module", "--eval", `
		import pg from "pg";
		const client = new pg.Client(process.argv[1]), order = JSON.parse(process.argv[2]);
		await client.connect();
		`+documented.String()+`
		await client.query(
			"SELECT outbox_enqueue($1, $2::bytea, priority => $3::bigint, headers => json_build_object('a', $4::text), id => gen_random_uuid())",
			["orders.paid", Buffer.from(JSON.stringify(order)), 1, "b"]);
		await client.query("SELECT outbox_enqueue($1, $2, $3, $4, $5, $6, $7)", ["orders.paid", order, null, { a: "b" }, undefined, null, null]);
		await client.end();`, url, string(order))
	script.Dir = exampleDir
	output, err := script.CombinedOutput()
	require.NoError(t, err, "%s", output)

	conn, err := pgx.Connect(t.Context(), url)
	require.NoError(t, err)
	defer conn.Close(t.Context())
	rows, _ := conn.Query(t.Context(), "SELECT payload FROM outbox")
	payloads, err := pgx.CollectRows(rows, pgx.RowTo[[]byte])
	require.NoError(t, err)
	require.Len(t, payloads, 4)
	for _, payload := range payloads {
		assert.Equal(t, string(order), string(payload))
	}
}

func TestPythonsSecondsAreRefusedOnSQLite(t *testing.T) {
	path := filepath.Join(t.TempDir(), "app.db")
	migrated(t, "sqlite:"+path)
	insert := func(when string) (string, error) {
		output, err := exec.Command(program(t, "python3"), "-c", "import sqlite3, sys, time\n"+
			`sqlite3.connect(sys.argv[1]).execute("INSERT INTO outbox (topic, payload, deliver_after) VALUES ('t', '', ?)", [`+when+`])`, path).CombinedOutput()
		return string(output), err
	}
	output, err := insert("int(time.time()) + 60")
	require.Error(t, err)
	assert.Contains(t, output, "deliver_after looks like Unix seconds")
	output, err = insert("int(time.time() * 1000) + 60_000")
	require.NoError(t, err, output)
}
