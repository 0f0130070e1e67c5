package testkit

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
)

// ReportVariable names a file to which every test binary adds a line for each
// server that it used or lacked. `make test` prints it last.
const ReportVariable = "EVTOUTBOX_TEST_REPORT"

// Notices takes what must show without -v.
var Notices io.Writer = os.Stderr

var reported sync.Map

// ReportUsed records a server that the tests ran against.
func ReportUsed(server, version, source string) {
	report(fmt.Sprintf("used     %s %s (%s)", server, version, source))
}

func reportMissing(verdict, server string, reason error) {
	summary, _, _ := strings.Cut(reason.Error(), "\n")
	line := fmt.Sprintf("%-8s %s: %s", verdict, server, summary)
	if report(line) {
		fmt.Fprintln(Notices, "testkit:", line)
	}
}

// report records the line once, and says whether it was new.
func report(line string) bool {
	path := os.Getenv(ReportVariable)
	if _, seen := reported.LoadOrStore([2]string{path, line}, true); seen {
		return false
	}
	if path != "" {
		if err := appendLine(path, line); err != nil {
			fmt.Fprintln(Notices, "testkit:", err)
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
