package connect

import (
	"maps"
	"slices"
	"strings"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/relaycmd/internal/spelling"
)

// readChoices returns a flag's text, with each choice spelled as the driver has it.
func readChoices(flag driverkit.Flag, text string, origin Origin) (string, error) {
	if len(flag.Choices) == 0 {
		return text, nil
	}
	words, howMany := []string{text}, "one"
	if flag.Several {
		words, howMany = strings.FieldsFunc(text, func(r rune) bool { return r == ',' || r == ' ' }), "one or more"
	}
	for i, typed := range words {
		var known bool
		if words[i], known = spelling.Match(typed, flag.Choices); !known {
			return "", origin.Misuse("%s must be %s of %s%s", Flag(flag.Name), howMany, strings.Join(flag.Choices, ", "), spelling.Hint(typed, flag.Choices))
		}
	}
	return strings.Join(words, ","), nil
}

// readHeaders reads a [driverkit.SecretHeaders]. Only the values are masked, so that an error can name a header.
func (c Connector) readHeaders(flag Flag, source Secret, origin Origin) (string, error) {
	text, err := source.read(flag, origin)
	if err != nil {
		return "", err
	}
	var lines, names []string
	for line := range strings.Lines(text) {
		if line = strings.TrimSpace(line); line == "" {
			continue
		}
		at := strings.IndexAny(line, ":=") // Neither sign can be in a name.
		if at <= 0 || at == len(line)-1 {
			return "", origin.Misuse("%s must give each header as NAME: VALUE, and number %d lacks one of the two", flag, len(lines)+1)
		}
		name, value := strings.TrimSpace(line[:at]), strings.TrimSpace(line[at+1:])
		if slices.Contains(names, strings.ToLower(name)) {
			return "", origin.Misuse("%s gives the header%s twice; a header has one value", flag, spelling.Quoted(name))
		}
		if _, token, _ := strings.Cut(value, " "); !strings.EqualFold(name, "Content-Type") {
			c.Secrets.Add(value, token) // As in "Bearer TOKEN".
		}
		lines, names = append(lines, name+": "+value), append(names, strings.ToLower(name))
	}
	return strings.Join(lines, "\n"), nil
}

// refuseTypos leaves the case of a name to the client, since some ignore it.
func refuseTypos(driver driverkit.Driver, address driverkit.URL, flag Flag, origin Origin) error {
	for _, name := range slices.Sorted(maps.Keys(address.Query)) {
		isKnown := slices.ContainsFunc(driver.Parameters, func(known string) bool { return strings.EqualFold(known, name) })
		if meant, isTypo := spelling.Typo(name, driver.Parameters); isTypo && !isKnown {
			return origin.Misuse("%s has an unknown parameter%s; did you mean %s?", flag, spelling.Quoted(name), meant)
		}
	}
	return nil
}
