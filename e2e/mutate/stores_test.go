package mutate

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit/mongotest"
	"github.com/evtoutbox/outbox/internal/testkit/mysqltest"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
)

// store says where the code is that guards the rules: claim, settle, extend, recover, purge,
// repair, enqueue and the handler's mark. What only speeds up the search for candidates is
// left out, as are migrations, checks and listings.
type store struct {
	name string

	// files has their names without ".go", by directory. Shared code is listed for one store.
	files map[string]string

	// onlySQL names those of the files whose Go guards no rule.
	onlySQL []string

	// flavor is the subtest to run, if the kit is under one for each kind of server.
	flavor string

	// server returns the variables that give every mutant the same server.
	server func(*testing.T) []string
}

var stores = []store{
	{
		name: "postgres",
		files: map[string]string{
			"stores/postgres": "claim claim_sql small batch park recover purge repair enqueue handler inbox names",
		},
		onlySQL: []string{"names.go"},
		server:  func(t *testing.T) []string { return []string{"EVTOUTBOX_TEST_POSTGRES_URL=" + pgtest.Database(t)} },
	},
	{
		name: "mongodb",
		files: map[string]string{
			"stores/mongodb": "claim line tickets due batch park recover purge repair enqueue handler inbox",
			"storekit":       "choose",
		},
		server: func(t *testing.T) []string { return []string{"EVTOUTBOX_TEST_MONGODB_URL=" + mongotest.Database(t)} },
	},
	{
		name: "mysql",
		files: map[string]string{
			"stores/mysql": "claim search lanes lock batch aside recover repair rows enqueue cancel handler inbox",
		},
		onlySQL: []string{"lanes.go", "rows.go"},
		flavor:  mysqltest.MySQL.Name,
		server: func(t *testing.T) []string {
			return []string{"EVTOUTBOX_TEST_MYSQL_URL=" + mysqltest.MySQL.Database(t)}
		},
	},
	{
		name: "sqlite",
		files: map[string]string{
			"stores/sqlite": "claim choose batch park recover purge repair enqueue handler inbox names lock",
			"storekit":      "batch",
		},
		onlySQL: []string{"names.go", "lock.go"},
		server:  func(*testing.T) []string { return nil },
	},
}

// build returns the store's kit, and every mutant that it can be switched to.
func (s store) build(t *testing.T) (*kit, []mutant) {
	root, err := filepath.Abs("../..")
	require.NoError(t, err)
	scratch, overlay := t.TempDir(), map[string]string{}
	var all []mutant
	for dir, names := range s.files {
		files, err := parsePackage(filepath.Join(root, dir))
		require.NoError(t, err)
		var wanted []string
		for name := range strings.FieldsSeq(names) {
			wanted = append(wanted, filepath.Join(root, dir, name+".go"))
			require.FileExists(t, wanted[len(wanted)-1])
		}
		mutants := findMutants(files, func(file *source) bool { return slices.Contains(wanted, file.path) })
		mutants = slices.DeleteFunc(mutants, func(m mutant) bool {
			return m.kind == guard && slices.Contains(s.onlySQL, filepath.Base(m.file.path))
		})
		for path, text := range plant(files, mutants) {
			overlay[path] = filepath.Join(scratch, fmt.Sprint(len(overlay), filepath.Base(path)))
			require.NoError(t, os.WriteFile(overlay[path], text, 0o600))
		}
		all = append(all, mutants...)
	}
	encoded, err := json.Marshal(map[string]any{"Replace": overlay})
	require.NoError(t, err)
	overlayPath := filepath.Join(scratch, "overlay.json")
	require.NoError(t, os.WriteFile(overlayPath, encoded, 0o600))

	k := &kit{binary: filepath.Join(scratch, "kit.test"), dir: filepath.Join(root, "stores", s.name), flavor: s.flavor}
	output, err := exec.CommandContext(t.Context(), "go", "test", "-C", k.dir, "-c", "-vet=off", "-overlay", overlayPath, "-o", k.binary).CombinedOutput()
	require.NoError(t, err, "%s", output)
	return k, all
}
