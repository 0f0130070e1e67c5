package migrations

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/javatest"
)

// tool has the error of each direction. Flyway's down is not free software.
type tool struct {
	up, down func(db database, dir string) error

	// usersFile is the user's own first migration, which makes the table "orders".
	usersFile, usersHeading string
}

func goTools(t *testing.T) (goose, golangMigrate tool) {
	program := t.TempDir() + "/apply"
	require.NoError(t, testkit.RunToEnd(exec.Command("go", "-C", "testdata/apply", "build", "-buildvcs=false", "-o", program), testkit.BuildTimeout))
	apply := func(name, direction string) func(database, string) error {
		return func(db database, dir string) error {
			return testkit.RunToEnd(exec.Command(program, name, direction, dir, db.kind(), db.dsn), patience)
		}
	}
	return tool{apply("goose", "up"), apply("goose", "down"), "00001_orders.sql", "-- +goose Up\n"},
		tool{apply("golang-migrate", "up"), apply("golang-migrate", "down"), "000001_orders.up.sql", ""}
}

// flyway starts one JVM, which takes one job at a time.
func flyway(t *testing.T) tool {
	const version = "13.13.0"
	classPath := javatest.ClassPath(t,
		"org.flywaydb:flyway-core:"+version, "org.flywaydb:flyway-database-postgresql:"+version, "org.flywaydb:flyway-mysql:"+version,
		"org.postgresql:postgresql:42.7.15", "com.mysql:mysql-connector-j:9.7.0", "org.mariadb.jdbc:mariadb-java-client:3.5.11", "org.xerial:sqlite-jdbc:3.54.1.0")
	testkit.ReportUsed("Flyway", version, "Maven Central")
	cmd := javatest.Command(classPath, "-Djava.io.tmpdir="+t.TempDir(), "testdata/Apply.java")
	jobs, err := cmd.StdinPipe()
	require.NoError(t, err)
	output, toOutput, err := os.Pipe()
	require.NoError(t, err)
	t.Cleanup(func() { _ = output.Close() })
	cmd.Stdout, cmd.Stderr, cmd.Env = toOutput, toOutput, append(os.Environ(), "REDGATE_DISABLE_TELEMETRY=true")
	testkit.Start(t, cmd)
	require.NoError(t, toOutput.Close())

	var mu sync.Mutex
	lines := bufio.NewScanner(output)
	return tool{usersFile: "V1.1__orders.sql", up: func(db database, dir string) error {
		mu.Lock()
		defer mu.Unlock()
		_ = output.SetReadDeadline(time.Now().Add(patience))
		fmt.Fprintf(jobs, "%s\t%s\n", dir, db.jdbc)
		var log strings.Builder
		for lines.Scan() {
			if failure, done := strings.CutPrefix(lines.Text(), "result:"); done && failure == "" {
				return nil
			} else if done {
				return errors.New(failure)
			}
			fmt.Fprintln(&log, lines.Text())
		}
		return errors.Join(fmt.Errorf("no answer from Flyway:\n%s", &log), lines.Err())
	}}
}
