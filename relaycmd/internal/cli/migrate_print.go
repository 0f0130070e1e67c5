package cli

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/relaycmd/internal/config"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
	"github.com/evtoutbox/outbox/relaycmd/internal/display"
	"github.com/evtoutbox/outbox/relaycmd/internal/migrationfiles"
	"github.com/evtoutbox/outbox/relaycmd/internal/spelling"
	"github.com/evtoutbox/outbox/storekit"
)

func (m *migration) checkPrintFlags(flags *pflag.FlagSet) error {
	tools := migrationfiles.Names()
	tool, known := spelling.Match(m.format, tools)
	switch hasFormat := flags.Changed("format"); {
	case flags.Changed("from") && !m.onlyPrint:
		return connect.Misuse("--from needs --print; without it, migrate reads the version from the database")
	case hasFormat && !m.onlyPrint:
		return connect.Misuse("--format needs --print; without it, migrate changes the database itself")
	case hasFormat && !known:
		return connect.Misuse("--format must be %s%s", oneOf(tools), spelling.Hint(m.format, tools))
	case hasFormat && m.dir == "":
		return connect.Misuse("--format needs --dir, the directory of your migrations, so that the new files come after those in it")
	case !hasFormat && flags.Changed("dir"):
		return connect.Misuse("--dir needs --print and --format, which is %s", oneOf(tools))
	}
	m.format = tool
	return nil
}

func (m *migration) print(target *config.Outbox) error {
	settings, err := m.connect.ForPrinting(target.Store)
	if err != nil {
		return err
	}
	scripts, err := m.connect.Migrations(settings) // One for each version.
	switch table := settings.Table; {
	case err != nil:
		return err
	case m.from < 0 || m.from > len(scripts):
		return connect.Misuse("--from is %d; give the stored format's version, from 0 for an empty database to %d, the newest that this release knows", m.from, len(scripts))
	case m.from == len(scripts) && len(target.Subscriptions) == 0:
		fmt.Fprintf(m.stderr, "There is nothing to do: format %d is the newest that this release knows.\n", m.from)
		return nil
	case m.kindGiven || len(target.Subscriptions) > 0:
	case m.from > 0 && table == storekit.KindInbox:
		return connect.Misuse("--print cannot look up what %q is; add --inbox, or --inbox=false if it is an outbox", table)
	case table != "" && table != storekit.KindOutbox:
		fmt.Fprintf(m.stderr, "This is for an outbox named %q. For an inbox, add --inbox.\n", table)
	}
	driver, req, err := m.connect.StoreRequest(settings)
	if err != nil {
		return err
	}
	var steps []migrationfiles.Step
	for i := range scripts {
		steps = append(steps, migrationfiles.Step{Name: stepName(driver, req, "format", strconv.Itoa(i+1)), Version: i + 1})
	}
	for _, sub := range target.Subscriptions {
		if driver.SubscriptionScript == nil {
			return fmt.Errorf("%w: the driver for %s cannot print a subscription's script; run migrate without --print", errors.ErrUnsupported, driver.Name)
		}
		script, err := driver.SubscriptionScript(req, sub.Stored())
		if err != nil {
			return err
		}
		scripts, steps = append(scripts, script), append(steps, migrationfiles.Step{Name: stepName(driver, req, "subscription", sub.Name)})
	}
	if m.format == "" {
		_, err = fmt.Fprint(m.stdout, strings.Join(scripts[m.from:], "\n"))
		return err
	}
	if driver.Statements == nil {
		return connect.Misuse("--format writes files of SQL, and the driver for %s has none; leave it out to print its scripts, or run migrate without --print", driver.Name)
	}
	for i, script := range scripts {
		steps[i].Statements = driver.Statements(script)
	}
	return m.writeFiles(steps[m.from:])
}

// stepName names the table too, since one directory may serve several.
func stepName(driver driverkit.Driver, req driverkit.StoreRequest, what ...string) string {
	parts := []string{"evtoutbox"}
	for _, flag := range driver.Flags {
		if value := req.Flags[flag.Name]; value != "" && flag.Kind == driverkit.Text && !flag.RelayOnly {
			parts = append(parts, value)
		}
	}
	return migrationfiles.Name(slices.Concat(parts, []string{req.Table}, what)...)
}

func (m *migration) writeFiles(steps []migrationfiles.Step) error {
	result, err := migrationfiles.Add(m.format, m.dir, steps, time.Now())
	if err != nil {
		return fmt.Errorf("write the migrations: %w", err)
	}
	for _, path := range result.Written {
		if _, err := fmt.Fprintln(m.stdout, display.Text(path)); err != nil {
			return err
		}
	}
	if len(result.Different) > 0 {
		return fmt.Errorf("these settings give other SQL than is in %s, and no file is overwritten; if no database has applied that file, delete it and run this again, "+
			"or else make the change by running migrate without --print", strings.Join(result.Different, " and "))
	}
	if len(result.Written) == 0 {
		fmt.Fprintln(m.stderr, "There is nothing to do: the directory has every step.")
	}
	return nil
}
