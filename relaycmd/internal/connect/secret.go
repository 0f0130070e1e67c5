package connect

import (
	"fmt"
	"strings"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// Secret is a setting that is given either as it is or as the path of a file.
type Secret struct {
	Value, File string

	// Written says that the Value stands in the configuration file, where it may be replaced.
	Written bool
}

// IsSet reports whether it is given in either way.
func (s Secret) IsSet() bool {
	return s != Secret{}
}

// read returns the secret that the flag gives, or "" if there is none. Editors and
// secret stores add line endings, to variables as to files, so no form keeps the white
// space around it.
func (s Secret) read(flag Flag, origin Origin) (string, error) {
	switch {
	case s.File == "":
		text := Trim(s.Value)
		if text == "" && s.Value != "" {
			return "", origin.Misuse("%s is blank; give a value, or leave it out", flag)
		}
		return text, nil
	case s.Value != "":
		return "", origin.Misuse("both %s and %s are set, by flag, variable or key; give one", flag, flag+FileSuffix)
	}
	name := origin.Name(flag + FileSuffix)
	content, err := readFile(name, s.File)
	if err != nil {
		return "", err
	}
	switch text := Trim(string(content)); {
	case text == "":
		return "", fmt.Errorf("%w: the file of %s is empty; put the value in it", evtoutbox.ErrSetup, name)
	case strings.ContainsRune(text, 0):
		return "", fmt.Errorf("%w: the file of %s is not UTF-8 text; save it as UTF-8", evtoutbox.ErrSetup, name)
	default:
		return text, nil
	}
}

// Secret reads a secret, and has it masked from then on.
func (c Connector) Secret(flag Flag, source Secret, origin Origin) (string, error) {
	value, err := source.read(flag, origin)
	c.Secrets.Add(value)
	return value, err
}

// Trim returns a setting without a byte order mark, or the white space around it.
func Trim(value string) string {
	return strings.TrimSpace(strings.TrimPrefix(value, "\ufeff"))
}
