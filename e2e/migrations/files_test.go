package migrations

import (
	"context"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/evtoutbox/outboxtest"
	"github.com/evtoutbox/outbox/internal/testkit"
)

// awkward would end a statement, open a string or a comment, or be Flyway's placeholder, if it were read as SQL.
const awkward = `Order's ${x}; -- \`

const subscriptions = `
subscriptions:
  all: {topic: "*", transport: "stdout:"}
  partner_eu: {topic: "it's.$${x};*", transport: "stdout:"}
`

func TestEachToolAppliesTheFiles(t *testing.T) {
	t.Parallel()
	tools := map[string]tool{"flyway": flyway(t)}
	tools["goose"], tools["golang-migrate"] = goTools(t)
	for server, newDatabase := range databases {
		for _, scene := range []string{"outbox", "inbox", "upgrade", "named", "subscriptions"} {
			if scene == "upgrade" && (server == "mysql" || server == "mariadb") {
				continue // They have only one format.
			}
			t.Run(server+"/"+scene, func(t *testing.T) {
				t.Parallel()
				reference := prepare(t, newDatabase, scene)
				run(t, 0, slices.Concat([]string{"migrate", "--store", reference.url}, reference.flags)...)
				want := reference.definitions()
				require.NotEmpty(t, want)
				for name, tool := range tools {
					t.Run(name, func(t *testing.T) { prepare(t, newDatabase, scene).migrateWith(name, tool, want) })
				}
			})
		}
	}
}

// site is a database, with the flags that lead to its outbox or inbox.
type site struct {
	database

	scene, schema string
	flags         []string
}

func prepare(t *testing.T, newDatabase func(*testing.T) database, scene string) site {
	s := site{database: newDatabase(t), scene: scene}
	switch scene {
	case "inbox":
		s.flags = []string{"--inbox"}
	case "upgrade":
		scripts, err := s.driver.Migrations(driverkit.StoreRequest{Table: "outbox"})
		require.NoError(t, err)
		s.texts(scripts[0])
		s.texts("INSERT INTO outbox (topic, payload) VALUES ('orders', 'from format 1')")
	case "named":
		s.flags = []string{"--table", awkward}
		if s.kind() == "postgres" {
			s.schema = "Billing-EU"
		} else if s.kind() == "mysql" {
			s.schema = parse(t, newDatabase(t).url).Path[1:]
		}
		if s.schema != "" {
			s.flags = append(s.flags, "--schema", s.schema)
		}
	case "subscriptions":
		s.flags = []string{"--config", write(t, filepath.Join(t.TempDir(), "relay.yaml"), subscriptions)}
	}
	return s
}

func (s site) migrateWith(name string, tool tool, want []string) {
	t, dir := s.t, s.t.TempDir()
	args := slices.Concat([]string{"migrate", "--print", "--store", s.kind(), "--format", name, "--dir", dir}, s.flags)
	switch s.scene {
	case "upgrade":
		args = append(args, "--from", "1")
	case "outbox": // The tool is already in use.
		write(t, filepath.Join(dir, tool.usersFile), tool.usersHeading+"CREATE TABLE orders (id int);\n")
		require.NoError(t, tool.up(s.database, dir))
		s.texts("DROP TABLE orders")
	}
	run(t, 0, args...)
	require.NoError(t, tool.up(s.database, dir))
	assert.Equal(t, want, s.definitions())

	if s.scene == "inbox" {
		s.receives()
		return
	}
	place := append([]string{"--store", s.url}, s.flags...)
	run(t, 0, slices.Concat([]string{"enqueue", "--topic", "it's.${x};placed", "--payload", "tea"}, place)...)
	if s.scene == "outbox" && tool.down != nil {
		require.ErrorContains(t, tool.down(s.database, dir), "evtoutbox_cannot_be_undone_without_losing_messages")
	}
	if s.scene != "subscriptions" {
		place = append(place, "--transport", "stdout:")
	}
	run(t, 0, append([]string{"check"}, place...)...)
	s.delivers(place)
}

func (s site) delivers(flags []string) {
	output, err := os.Create(filepath.Join(s.t.TempDir(), "output"))
	require.NoError(s.t, err)
	defer output.Close()
	relay := command(s.t, append([]string{"relay"}, flags...)...)
	relay.Stdout, relay.Stderr = output, output
	testkit.Start(s.t, relay)
	want := map[string]int{`"payload":"tea"`: 1}
	switch s.scene {
	case "subscriptions":
		want[`"payload":"tea"`] = 2
	case "upgrade":
		want[`"payload":"from format 1"`] = 1
	}
	require.EventuallyWithT(s.t, func(t *assert.CollectT) {
		printed, _ := os.ReadFile(output.Name())
		for text, times := range want {
			assert.Equal(t, times, strings.Count(string(printed), text), "%s", printed)
		}
	}, patience, 10*time.Millisecond)
}

// receives uses the library, since the binary relays no inbox.
func (s site) receives() {
	t := s.t
	url, err := driverkit.ParseURL(s.url, s.driver.Syntax)
	require.NoError(t, err)
	opened, err := s.driver.OpenStore(driverkit.StoreRequest{Request: driverkit.Request{URL: url, Hide: func(...string) {}}, Table: "inbox", Inbox: true})
	require.NoError(t, err)
	defer opened.Close()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	require.NoError(t, opened.Store.(evtoutbox.Checker).Check(ctx))
	_, err = opened.Store.(evtoutbox.Inbox).Receive(ctx, evtoutbox.Message{ID: "1", Topic: "orders", Payload: []byte("tea")})
	require.NoError(t, err)
	handler := new(outboxtest.Transport)
	relay, err := evtoutbox.NewRelay(opened.Store, handler, evtoutbox.Config{})
	require.NoError(t, err)
	_, err = relay.PublishOnce(ctx)
	require.NoError(t, err)
	require.Len(t, handler.Published(), 1)
}

const postgresDefinitionsSQL = `SELECT definition FROM (
    SELECT relnamespace, concat_ws(' ', oid::regclass, relkind, relpersistence, reloptions, relacl, obj_description(oid, 'pg_class')) FROM pg_class
    UNION ALL SELECT relnamespace, concat_ws(' ', attrelid::regclass, attnum, attname, format_type(atttypid, atttypmod), attnotnull, attidentity, attstorage, pg_get_expr(adbin, adrelid))
        FROM pg_attribute JOIN pg_class ON pg_class.oid = attrelid LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
    UNION ALL SELECT relnamespace, pg_get_indexdef(oid) FROM pg_class WHERE relkind = 'i'
    UNION ALL SELECT connamespace, conname || ' ' || pg_get_constraintdef(oid) FROM pg_constraint
    UNION ALL SELECT relnamespace, concat_ws(' ', pg_get_triggerdef(pg_trigger.oid), tgenabled) FROM pg_trigger JOIN pg_class ON pg_class.oid = tgrelid WHERE NOT tgisinternal
    UNION ALL SELECT pronamespace, concat_ws(' ', pg_get_functiondef(oid), proacl) FROM pg_proc WHERE prokind = 'f'
    UNION ALL SELECT typnamespace, oid::regtype::text FROM pg_type WHERE typtype = 'd'
) AS all_of (namespace, definition)
WHERE namespace = ANY (ARRAY(SELECT oid FROM pg_namespace WHERE nspname !~ '^(pg_|information_schema)')) ORDER BY 1`

var toolsOwn = regexp.MustCompile(`goose_db_version|schema_migrations|flyway_schema_history|sqlite_sequence`)

// definitions has all that the database holds, less the tool's own history.
func (s site) definitions() (all []string) {
	switch s.kind() {
	case "postgres":
		all = s.texts(postgresDefinitionsSQL)
	case "sqlite":
		all = s.texts("SELECT coalesce(sql, name) FROM sqlite_master ORDER BY name")
	default:
		in := s.schema
		if in == "" {
			in = parse(s.t, s.url).Path[1:]
		}
		for _, table := range s.texts("SHOW TABLES FROM " + in) {
			all = append(all, s.texts("SHOW CREATE TABLE "+in+".`"+table+"`")...)
		}
	}
	return slices.DeleteFunc(all, toolsOwn.MatchString)
}
