package adopt

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"encoding/hex"
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/go-sql-driver/mysql"

	"github.com/evtoutbox/outbox/driverkit"
)

type adopter struct {
	pool            *sql.DB
	database, table string
}

// New returns the adopter for an outbox. An empty database means the connection's own.
func New(pool *sql.DB, database, table string) driverkit.Adopter {
	return adopter{pool, database, table}
}

// A trigger keeps the sql_mode that it was created in. This mode is not strict, so that a
// warning cannot fail a writer.
const sessionSettingsSQL = "SET NAMES utf8mb4, sql_mode = 'NO_ENGINE_SUBSTITUTION', time_zone = '+00:00', lock_wait_timeout = 60, sql_safe_updates = 0, autocommit = 0"

// session runs statements on one connection. After an error its methods do nothing.
type session struct {
	ctx  context.Context
	conn *sql.Conn
	err  error
}

// use runs work on one connection, and then closes that connection to drop its locks and
// settings.
func (a adopter) use(ctx context.Context, work func(*session)) error {
	conn, err := a.pool.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Raw(func(any) error { return driver.ErrBadConn }) //nolint:errcheck // It is that error.
	s := &session{ctx: ctx, conn: conn}
	s.exec(sessionSettingsSQL, "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED", "SET sql_select_limit = 18446744073709551615, completion_type = 0")
	work(s)
	return s.err
}

func (s *session) fail(err error) { s.err = cmp.Or(s.err, err) }

func (s *session) exec(statements ...string) {
	for _, statement := range statements {
		if s.err == nil {
			_, s.err = s.conn.ExecContext(s.ctx, statement)
		}
	}
}

// Writers queue behind a statement that is waiting for a table lock, so wait as briefly as
// MySQL allows.
const shortWaitSQL = "SET lock_wait_timeout = 1"

// execWithShortWait runs a statement that needs an exclusive table lock, and reports whether it
// gave up waiting.
func (s *session) execWithShortWait(statement string, harmless ...uint16) (gaveUp bool) {
	s.exec(shortWaitSQL, statement)
	s.ignoreError(harmless...)
	gaveUp = s.ignoreError(errLockTimeout, errDeadlock)
	s.exec("SET lock_wait_timeout = 60")
	return gaveUp
}

// ignoreError clears the session's error if it has one of these numbers, and reports whether it
// did.
func (s *session) ignoreError(numbers ...uint16) bool {
	reply, ok := errors.AsType[*mysql.MySQLError](s.err)
	if ok = ok && slices.Contains(numbers, reply.Number); ok {
		s.err = nil
	}
	return ok
}

// query scans each row into a value, whose scan targets fields returns. It ignores extra
// columns.
func query[T any](s *session, fields func(*T) []any, statement string) (found []T) {
	if s.err != nil {
		return nil
	}
	rows, err := s.conn.QueryContext(s.ctx, statement)
	if s.err = err; err != nil {
		return nil
	}
	defer rows.Close()
	columns, _ := rows.Columns()
	for s.err == nil && rows.Next() {
		var value T
		into := fields(&value)
		for len(into) < len(columns) {
			into = append(into, new(any))
		}
		s.err = rows.Scan(into...)
		found = append(found, value)
	}
	s.fail(rows.Err())
	return found
}

func (s *session) texts(statement string) []string {
	return query(s, func(text *string) []any { return []any{text} }, statement)
}

// pairs returns the first two columns.
func (s *session) pairs(statement string) [][2]string {
	return query(s, func(pair *[2]string) []any { return []any{&pair[0], &pair[1]} }, statement)
}

// home is the outbox's database.
func (a adopter) home(s *session) string {
	if a.database != "" {
		return a.database
	}
	return strings.Join(s.texts("SELECT DATABASE()"), "")
}

func (a adopter) Tables(ctx context.Context) (tables []driverkit.Table, _ error) {
	err := a.use(ctx, func(s *session) {
		home := a.home(s)
		tables = query(s, func(t *driverkit.Table) []any { return []any{&t.Database, &t.Schema, &t.Name, &t.Default, &t.Ours} }, `
SELECT table_schema, table_schema, table_name, table_schema <=> DATABASE(), table_comment LIKE 'evtoutbox %' FROM information_schema.tables
WHERE table_type <> 'VIEW' AND table_schema NOT IN ('mysql', 'sys', 'information_schema', 'performance_schema') ORDER BY 2, 3`)
		for i, t := range tables {
			tables[i].IsOutbox = t.Schema == home && t.Name == a.table
		}
	})
	return tables, err
}

// inCatalog returns the condition for a table in an information_schema view. It compares bytes
// too, since MariaDB ignores case there.
func inCatalog(schemaColumn, nameColumn string, table driverkit.Table) string {
	return schemaColumn + " = " + literal(table.Schema) + " AND " + nameColumn + " = " + literal(table.Name) +
		" AND CAST(" + nameColumn + " AS BINARY) = " + bytes(table.Name)
}

// The numbers are those of [driverkit.ColumnKind]. MariaDB shows a lack of a default as the word NULL.
const columnsSQL = `
SELECT column_name, column_type,
       CASE WHEN data_type LIKE '%binary' OR data_type LIKE '%blob' THEN 1 WHEN data_type = 'bit' THEN 2
            WHEN data_type IN ('tinyint', 'smallint', 'mediumint', 'int', 'bigint', 'decimal') THEN 3
            WHEN data_type IN ('date', 'datetime', 'timestamp') THEN 4 ELSE 0 END,
       is_nullable = 'YES', extra LIKE '% GENERATED%', column_key = 'PRI',
       /*!80000 column_default */ /*M! NULLIF(column_default, 'NULL') */, extra LIKE 'DEFAULT_GENERATED%'
FROM information_schema.columns WHERE `

func (a adopter) Columns(ctx context.Context, table driverkit.Table) (columns []driverkit.Column, _ error) {
	err := a.use(ctx, func(s *session) {
		columns = query(s, func(c *driverkit.Column) []any {
			return []any{&c.Name, &c.Type, &c.Kind, &c.Nullable, &c.Generated, &c.InPrimaryKey, &c.Default, &c.DefaultIsExpression}
		}, columnsSQL+inCatalog("table_schema", "table_name", table)+" ORDER BY ordinal_position")
		if slices.Contains(s.texts("SELECT 0 /*M! + 1 */"), "1") {
			for i := range columns {
				readMariaDBDefault(&columns[i])
			}
		}
	})
	return columns, err
}

var (
	quotedDefault = regexp.MustCompile(`^'((?:[^'\\]|''|\\.)*)'$`)
	bareDefault   = regexp.MustCompile(`^(-?[\d.]+|[bx]'\w*')$`)
	unescaper     = strings.NewReplacer("''", "'", `\'`, "'", `\\`, `\`, `\n`, "\n", `\r`, "\r", `\0`, "\x00", `\Z`, "\x1a")
)

// readMariaDBDefault converts a default from the SQL expression that MariaDB's catalog has to
// the plain value that MySQL's has.
func readMariaDBDefault(c *driverkit.Column) {
	if c.Default == nil {
		return
	}
	if quoted := quotedDefault.FindStringSubmatch(*c.Default); quoted != nil {
		c.Default = new(unescaper.Replace(quoted[1]))
	} else {
		c.DefaultIsExpression = !bareDefault.MatchString(*c.Default)
	}
}

func quote(names ...string) string {
	return joined(names, ".", func(name string) string { return "`" + strings.ReplaceAll(name, "`", "``") + "`" })
}

// literal writes text so that no sql_mode changes it.
func literal(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' || r == '\\' }) {
		return "_utf8mb4 x'" + hex.EncodeToString([]byte(text)) + "'"
	}
	return "'" + strings.ReplaceAll(text, "'", "''") + "'"
}

// bytes is a binary literal, so that joining it to other bytes converts nothing.
func bytes(text string) string { return "_binary " + strings.TrimPrefix(literal(text), "_utf8mb4 ") }

func joined[T any](values []T, separator string, write func(T) string) string {
	parts := make([]string, len(values))
	for i, value := range values {
		parts[i] = write(value)
	}
	return strings.Join(parts, separator)
}
