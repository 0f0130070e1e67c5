package adopt

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/evtoutbox/outbox/driverkit"
)

// forwarding writes the SQL of one adoption.
type forwarding struct {
	tableInfo
	driverkit.Adoption

	// key has the name and the full type of each column of the primary key.
	key [][2]string

	// copies says that there may be unsent rows.
	copies bool
}

// A trigger is named after a hash of its text, so that a new one can be created before the old
// one is dropped.
type trigger struct{ name, create string }

const (
	forwardPrefix = "evtoutbox_forward_"
	markPrefix    = "evtoutbox_mark_"

	// deletingLabel marks a trigger made with --delete-sent. An undo must then empty the table,
	// or the old relay would send every row again.
	deletingLabel = "sent_rows_are_deleted: "
)

func (f *forwarding) newTrigger(prefix, time, body string) trigger {
	rest := time + " INSERT ON " + f.source + " FOR EACH ROW\n" + body
	name := fmt.Sprintf("%s%.8x", prefix, sha256.Sum256([]byte(rest)))
	return trigger{name, "CREATE TRIGGER " + quote(f.schema, name) + " " + rest}
}

// triggers returns the triggers to install. They call no routine, since mysqldump leaves
// routines out. A trigger cannot update its own table, so one marks the row before the insert,
// and another forwards it afterwards, when it has its auto-increment number.
func (f *forwarding) triggers() []trigger {
	values, variables := f.values()
	lines := []string{"BEGIN", "DECLARE " + strings.Join(variables, ", ") + " LONGBLOB;"}
	for i, value := range values {
		lines = append(lines, "SET "+variables[i]+" = "+read("NEW", value)+";")
	}
	work := strings.Join(append(lines, f.storeSQL()), "\n    ") + "\nEND"
	switch {
	case f.HandMade == nil:
		return []trigger{f.newTrigger(forwardPrefix, "AFTER", work)}
	case f.HandMade.Sent.Name == "":
		return []trigger{f.newTrigger(forwardPrefix, "AFTER", deletingLabel+work)}
	}
	marked := fmt.Sprintf("@evtoutbox_marked_%.4x", sha256.Sum256([]byte(f.source)))
	return []trigger{
		f.newTrigger(forwardPrefix, "AFTER", "IF "+marked+" OR "+f.isUnsent("NEW")+" THEN "+work+"; END IF"),
		f.newTrigger(markPrefix, "BEFORE", fmt.Sprintf("BEGIN\n    SET %s = %s;\n    IF %[1]s THEN SET NEW.%[3]s; END IF;\nEND", marked, f.isUnsent("NEW"), f.mark())),
	}
}

const copySQL = `CREATE PROCEDURE {procedure}(most BIGINT) SQL SECURITY INVOKER
copying: BEGIN
    {keys}
    DECLARE {variables} LONGBLOB;
    DECLARE finished BOOL DEFAULT FALSE;
    DECLARE unsent CURSOR FOR SELECT {reads} FROM {source} WHERE {backlog} ORDER BY {order} LIMIT most;
    DECLARE CONTINUE HANDLER FOR NOT FOUND SET finished = TRUE;
    SET @evtoutbox_copied = 0;
    IF EXISTS (SELECT 1 FROM information_schema.triggers WHERE {is forwarded}) THEN
        LEAVE copying;
    END IF;
    OPEN unsent;
    LOOP
    FETCH unsent INTO {key variables}, {variables};
    IF finished THEN
        LEAVE copying;
    END IF;
    {mark} WHERE {is same row} AND {backlog};
    IF ROW_COUNT() = 0 THEN
        SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'a row could not be marked as sent; stop the old relay, and try again';
    END IF;
    {store}
    SET @evtoutbox_copied = @evtoutbox_copied + 1;
    END LOOP;
END`

func (f *forwarding) procedure() string {
	return quote(f.schema, fmt.Sprintf("evtoutbox_copy_%.8x", sha256.Sum256([]byte(f.source))))
}

// copySQL makes a procedure that forwards unsent rows. Columns have their table's name, or
// the variables would hide them.
func (f *forwarding) copySQL() string {
	values, variables := f.values()
	var keys, keyVariables, keyColumns, same []string
	for i, key := range f.key {
		variable, column := fmt.Sprint("key_", i+1), f.source+"."+quote(key[0])
		keys, keyVariables = append(keys, "DECLARE "+variable+" "+key[1]+";"), append(keyVariables, variable)
		keyColumns, same = append(keyColumns, column), append(same, column+" = "+variable)
	}
	mark := "DELETE FROM " + f.source
	if f.HandMade.Sent.Name != "" {
		mark = "UPDATE " + f.source + " SET " + f.mark()
	}
	order := joined(f.HandMade.Order, ", ", func(c driverkit.Column) string { return f.source + "." + quote(c.Name) })
	return strings.NewReplacer(
		"{procedure}", f.procedure(), "{source}", f.source, "{keys}", strings.Join(keys, " "), "{key variables}", strings.Join(keyVariables, ", "),
		"{variables}", strings.Join(variables, ", "), "{backlog}", f.backlog(), "{order}", strings.Join(slices.Insert(slices.Clone(keyColumns), 0, order), ", "),
		"{reads}", strings.Join(keyColumns, ", ")+", "+joined(values, ", ", func(v driverkit.Value) string { return read(f.source, v) }),
		"{is forwarded}", inCatalog("event_object_schema", "event_object_table", f.Table)+" AND LOCATE("+literal(forwardPrefix)+", trigger_name) = 1",
		"{mark}", mark, "{is same row}", strings.Join(same, " AND "), "{store}", f.storeSQL(),
	).Replace(copySQL)
}

func (f *forwarding) isUnsent(row string) string {
	switch sent := f.HandMade.Sent; {
	case len(f.HandMade.SentValues) > 0:
		return f.orNull(row, " NOT IN ("+joined(f.HandMade.SentValues, ", ", literal)+")")
	case sent.Name == "":
		return "TRUE"
	case sent.Kind == driverkit.TimeColumn:
		return row + "." + quote(sent.Name) + " IS NULL"
	}
	return f.orNull(row, " = 0")
}

// backlog picks the unsent rows in the way that the old relay's index is most likely to serve.
func (f *forwarding) backlog() string {
	if values := f.HandMade.UnsentValues; len(values) > 0 {
		return f.orNull(f.source, " IN ("+joined(values, ", ", literal)+")")
	}
	return f.isUnsent(f.source)
}

func (f *forwarding) orNull(row, test string) string {
	column := row + "." + quote(f.HandMade.Sent.Name)
	if f.HandMade.Sent.Nullable {
		return "(" + column + test + " OR " + column + " IS NULL)"
	}
	return "(" + column + test + ")"
}

// mark is the assignment that the old relay would have made.
func (f *forwarding) mark() string {
	value := "1"
	if len(f.HandMade.SentValues) > 0 {
		value = literal(f.HandMade.SentValues[0])
	} else if f.HandMade.Sent.Kind == driverkit.TimeColumn {
		value = "CURRENT_TIMESTAMP"
	}
	return quote(f.HandMade.Sent.Name) + " = " + value
}
