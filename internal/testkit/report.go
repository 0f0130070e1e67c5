package testkit

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
)

// reportVariable names a file to which every test binary adds a line for each
// server that it used or lacked. `make test` prints it last.
const reportVariable = "EVTOUTBOX_TEST_REPORT"

var (
	reported sync.Map
	notices  io.Writer = os.Stderr // for what must show without -v
)

func reportUsed(server, version, source string) {
	report(fmt.Sprintf("used     %s %s (%s)", server, version, source))
}

func reportMissing(verdict, server string, reason error) {
	summary, _, _ := strings.Cut(reason.Error(), "\n")
	line := fmt.Sprintf("%-8s %s: %s", verdict, server, summary)
	if report(line) {
		fmt.Fprintln(notices, "testkit:", line)
	}
}

// report records the line once, and says whether it was new.
func report(line string) bool {
	if _, seen := reported.LoadOrStore(line, true); seen {
		return false
	}
	if path := os.Getenv(reportVariable); path != "" {
		if err := appendLine(path, line); err != nil {
			fmt.Fprintln(notices, "testkit:", err)
		}
	}
	return true
}

func appendLine(path, line string) error {
	file, err := os.OpenFile(path, os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	_, err = file.WriteString(line + "\n")
	return errors.Join(err, file.Close())
}
