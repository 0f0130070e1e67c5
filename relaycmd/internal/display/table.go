package display

import (
	"fmt"
	"strings"
	"text/tabwriter"
)

// Table lines up rows of cells. The zero value is empty.
type Table struct {
	rows []string
}

// Row adds a row. Each cell is printed through [Text].
func (t *Table) Row(cells ...any) {
	shown := make([]string, len(cells))
	for i, cell := range cells {
		shown[i] = Text(fmt.Sprint(cell))
	}
	t.rows = append(t.rows, strings.Join(shown, "\t"))
}

// String returns the rows, each with its newline.
func (t *Table) String() string {
	var padded, trimmed strings.Builder
	columns := tabwriter.NewWriter(&padded, 0, 0, 2, ' ', 0)
	for _, row := range t.rows {
		fmt.Fprintln(columns, row)
	}
	_ = columns.Flush() // A strings.Builder cannot fail.
	for line := range strings.Lines(padded.String()) {
		trimmed.WriteString(strings.TrimRight(line, " \n") + "\n")
	}
	return trimmed.String()
}
