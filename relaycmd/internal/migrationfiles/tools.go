// Package migrationfiles adds SQL to the directory of a migration tool, in that tool's form.
package migrationfiles

import (
	"maps"
	"regexp"
	"slices"
	"strings"
)

// Step is one migration.
type Step struct {
	// Name has only lower-case letters, digits and single underscores.
	Name string

	// Statements are the script, in parts that a client can each run at once.
	Statements []string

	// Version is that of the stored format which the step makes, if any.
	Version int
}

type tool struct {
	// fileName matches the tool's migrations, and has their versions and names.
	fileName *regexp.Regexp
	// nested says that the tool looks in directories below its own.
	nested bool
	// files returns a step's files. The first has its SQL.
	files func(version string, step Step) []file
}

type file struct{ name, text string }

// Each runs a file in a transaction where the database can, and no script begins or ends one.
var tools = map[string]tool{
	"goose":          {fileName: regexp.MustCompile(`^(\d+)_(.*)\.(?:sql|go)$`), files: gooseFiles},
	"golang-migrate": {fileName: regexp.MustCompile(`^(\d+)_(.*)\.up\.\w+$`), files: golangMigrateFiles},
	"flyway":         {fileName: regexp.MustCompile(`^[VB](\d+(?:[._]\d+)*)(?:__(.*))?\.\w+$`), nested: true, files: flywayFiles},
}

// Names returns those of the tools.
func Names() []string { return slices.Sorted(maps.Keys(tools)) }

const (
	heading = "-- Written by evtoutbox migrate --print.\n"

	// With no step down, both tools would forget a migration whose tables are still there,
	// and fail on the next step up. This fails on every database, and its error says why.
	refusal = `-- To undo this step could delete messages that are not yet delivered, so this fails.
SELECT evtoutbox_cannot_be_undone_without_losing_messages;
`
)

// gooseFiles marks the statements, which goose would end at any semicolon that ends a line.
func gooseFiles(version string, step Step) []file {
	var text strings.Builder
	text.WriteString("-- +goose Up\n" + heading)
	for _, statement := range step.Statements {
		text.WriteString("\n-- +goose StatementBegin\n" + strings.TrimSpace(statement) + "\n-- +goose StatementEnd\n")
	}
	return []file{{version + "_" + step.Name + ".sql", text.String() + "\n-- +goose Down\n" + refusal}}
}

// golangMigrateFiles leaves the script whole, as that tool sends it. On MySQL it turns on multiStatements itself.
func golangMigrateFiles(version string, step Step) []file {
	name := version + "_" + step.Name
	return []file{
		{name + ".up.sql", heading + "\n" + strings.Join(step.Statements, "")},
		{name + ".down.sql", "-- Afterwards, clear the dirty mark: migrate force " + version + "\n" + refusal},
	}
}

func flywayFiles(version string, step Step) []file {
	script := file{"V" + version + "__" + step.Name + ".sql", heading + "\n" + strings.Join(step.Statements, "")}
	if strings.Contains(script.text, "${") { // It is in a name or a topic.
		return []file{script, {script.name + ".conf", "placeholderReplacement=false\n"}}
	}
	return []file{script}
}
