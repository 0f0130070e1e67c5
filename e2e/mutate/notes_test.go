package mutate

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const killersFile, survivorsFile = "killers.txt", "survivors.txt"

// notes say something of mutants. In a file, one or more lines each have a store and a
// mutant's name, and the indented lines after them have the note that they share.
type notes map[string]string

func readNotes(t *testing.T, path string) notes {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	all := notes{}
	var subjects []string
	for line := range strings.Lines(string(text)) {
		switch words := strings.TrimSpace(line); {
		case words == "" || line[0] == '#':
		case line[0] == '\t':
			for _, subject := range subjects {
				all[subject] = strings.TrimSpace(all[subject] + " " + words)
			}
		default:
			if len(subjects) > 0 && all[subjects[0]] != "" {
				subjects = nil
			}
			require.NotContains(t, all, words, "%s has it twice", path)
			subjects, all[words] = append(subjects, words), ""
		}
	}
	return all
}

func (n notes) write(t *testing.T, path, heading string) {
	text := []byte("# " + heading + "\n\n")
	for _, subject := range slices.Sorted(maps.Keys(n)) {
		text = fmt.Appendf(text, "%s\n\t%s\n", subject, n[subject])
	}
	require.NoError(t, os.WriteFile(path, text, 0o644))
}

// of returns the notes on one store's mutants, by their names.
func (n notes) of(store string) map[string]string {
	byName := map[string]string{}
	for subject, note := range n {
		if name, ok := strings.CutPrefix(subject, store+" "); ok {
			byName[name] = note
		}
	}
	return byName
}
