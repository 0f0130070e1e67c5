package mysql

import (
	"context"
	"crypto/tls"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// The numbers of the server's errors.
const (
	errRowChanged     = 1020 // Under MariaDB's snapshot isolation. Like a deadlock, it ends the transaction.
	errDatabaseDenied = 1044
	errNoSuchDatabase = 1049
	errShuttingDown   = 1053
	errNoSuchColumn   = 1054
	errDuplicateKey   = 1062
	errTableDenied    = 1142
	errNoSuchTable    = 1146
	errLockWait       = 1205
	errDeadlock       = 1213
	errReadOnly       = 1290
	errInTransaction  = 1568
)

func errorNumber(err error) uint16 {
	if reply, ok := errors.AsType[*mysql.MySQLError](err); ok {
		return reply.Number
	}
	return 0
}

// explain names the call, and adds the remedy to an error that comes from a mistake in set-up.
func (n names) explain(call string, err error) error {
	if err == nil {
		return nil
	}
	switch remedy := n.remedy(err); {
	case errors.Is(err, evtoutbox.ErrSetup):
	case remedy != "":
		err = evtoutbox.BadSetup(err, "%s", remedy)
	case errors.Is(err, sql.ErrTxDone):
		err = errNoTransaction
	case errors.Is(err, driver.ErrBadConn): // With rejectReadOnly, the driver does not tell these apart.
		err = fmt.Errorf("%w; the connection was lost, or the server is read-only", err)
	case err.Error() == "sql: database is closed": // The package exports no value for it.
		err = evtoutbox.ClientUnusable(fmt.Errorf("%w; stop the relay before you close its pool", err))
	}
	return fmt.Errorf("%s: %w", call, err)
}

func (n names) remedy(err error) string {
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return "name the server as its certificate does, and give the certificate of its authority as ssl-ca in the URL"
	}
	if errors.Is(err, mysql.ErrNoTLS) {
		return "give the server a certificate, or take the demand for TLS out of the URL"
	}
	switch errorNumber(err) {
	case 1045, 1698, 1130: // The login or its host was refused.
		return "check the user and password in the URL, and the hosts that the user may come from"
	case errNoSuchDatabase, 1046: // None was named.
		return "create the database, or correct its name in the URL"
	case errNoSuchTable:
		return "check the name " + n.rows + ", and " + storekit.MigrateRemedy(n.kind)
	case errDatabaseDenied, errTableDenied, 1143: // Or a column.
		return "check the names, and grant the privilege or use a user who has it"
	case 1193: // There is no such variable.
		return "take that parameter out of the URL"
	case 1153:
		return "raise the server's max_allowed_packet above the size of the largest message"
	case 1665: // A write at READ COMMITTED cannot be logged as a statement.
		return "set the server's binlog_format to ROW or MIXED"
	case 3159:
		return "the server demands TLS, so add ssl-mode=REQUIRED to the URL"
	}
	return ""
}

// rerunConflicts repeats a whole transaction after a deadlock or a similar conflict, up to 100 times.
func rerunConflicts(ctx context.Context, transaction func() error) error {
	for run := 1; ; run++ {
		err := transaction()
		lost := errorNumber(err) == errDeadlock || errorNumber(err) == errRowChanged || errors.Is(err, errOvertaken)
		// Without a random pause, the same transactions would meet again.
		if !lost || run == 100 || errors.Is(err, evtoutbox.ErrPermanent) || !storekit.Sleep(ctx, rand.N(time.Duration(min(run*run, 50))*time.Millisecond)) {
			return err
		}
	}
}
