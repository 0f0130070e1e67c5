package postgres_test

import (
	"cmp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/postgres"
)

// Whatever the names, the script is the same but for quoted identifiers and literals,
// and no name ends the quoting of a function's body.
func FuzzNamesStayIdentifiers(f *testing.F) {
	f.Add("Billing-EU", "order")
	f.Add(`"; DROP SCHEMA public; --`, `a"'{claims}`)
	f.Add("$$", "$1")
	f.Add("s", "$body$")
	f.Add("s", strings.Repeat("é", 25))
	const plainSchema, plainTable = "Zschema", "Ztable"
	plain, err := postgres.Migrations(postgres.Config{Schema: plainSchema, Table: plainTable})
	require.NoError(f, err)
	for i, part := range strings.Split(strings.Join(plain, "\n"), "$$") {
		if i%2 == 1 {
			require.NotContains(f, part, plainTable, "a name could end this quoting")
		}
	}
	f.Fuzz(func(t *testing.T, schema, table string) {
		schema, table = cmp.Or(schema, "s"), cmp.Or(table, "t")
		scripts, err := postgres.Migrations(postgres.Config{Schema: schema, Table: table})
		if err != nil {
			require.ErrorIs(t, err, evtoutbox.ErrSetup)
			return
		}
		opened := func(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) }
		escape := strings.NewReplacer(`\`, `\\`, "'", "''").Replace
		renamer := strings.NewReplacer(
			"E'"+opened(plainSchema)+`".`+opened(plainTable), "E'"+escape(opened(schema)+`".`+opened(table)),
			"E'"+opened(plainTable), "E'"+escape(opened(table)),
			opened(plainSchema), opened(schema), opened(plainTable), opened(table),
		)
		for i, script := range scripts {
			assert.Equal(t, strings.Split(renamer.Replace(plain[i]), "\n"), strings.Split(script, "\n"))
			assert.Equal(t, strings.Count(plain[i], "$body$"), strings.Count(script, "$body$"))
		}
	})
}
