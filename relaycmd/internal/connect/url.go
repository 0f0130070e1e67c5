package connect

import (
	"regexp"
	"slices"
	"strings"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/relaycmd/internal/spelling"
)

// parsedURL is a URL in its driver's own form, with the flags that the text set.
type parsedURL struct {
	driverkit.URL

	flags map[string]string
}

// readURL is parseURL, and has the URL's secrets masked from then on.
func (c Connector) readURL(family Family, flag Flag, source Secret, origin Origin) (driverkit.Driver, parsedURL, error) {
	driver, address, err := parseURL(family, flag, source, origin)
	if c.Secrets.Add(secretsOf(address.URL)...); driver.Syntax == driverkit.Opaque {
		c.Secrets.Add(address.Path)
	}
	return driver, address, err
}

func parseURL(family Family, flag Flag, source Secret, origin Origin) (driver driverkit.Driver, address parsedURL, _ error) {
	text, err := source.read(flag, origin)
	switch text = unwrap(text); {
	case err != nil:
	case text == "":
		err = origin.Misuse("%s is required; give %s", flag, family.Forms())
	case strings.ContainsAny(text, "\r\n"):
		err = origin.Misuse("%s has more than one line; give only the URL", flag)
	case placeholder.MatchString(text):
		err = origin.Misuse("%s still has its host's placeholder for the password; put the password there", flag)
	default:
		driver, address, err = family.parse(text)
	}
	return driver, address, origin.Blame(err, Fields{"URL": flag})
}

var (
	// A host's page shows a URL in a line for a shell or a .env file, or as its client's argument.
	assignment = regexp.MustCompile(`^(?:export +)?[A-Z][A-Z0-9_]*=`)
	client     = regexp.MustCompile(`^(?:psql|mongosh) +(?:(?:-d +|--dbname[= ])?('[^']*'|"[^"]*"|[^\s'"-]\S*)$)?`)

	placeholder = regexp.MustCompile(`(?i)[:=](\[your[-_]password\]|<(db_|your[-_])?password>|\{your[-_]password\})(@|&|\s|$)`)
	semicolons  = regexp.MustCompile(`^[A-Za-z ]+=[^;]*;[A-Za-z ]+=`)
	strayLogin  = regexp.MustCompile(`(?i)(password|pwd)=`)
)

// unwrap removes what comes along when a URL is pasted. No URL begins with any of it.
func unwrap(text string) string {
	text = assignment.ReplaceAllString(text, "")
	if command := client.FindStringSubmatch(text); command != nil && command[1] != "" {
		text = command[1]
	}
	if last := len(text) - 1; last > 0 && text[0] == text[last] && strings.ContainsRune("'\"`", rune(text[0])) {
		return strings.TrimSpace(text[1:last])
	}
	return text
}

// parse asks the driver that claims the text, or else each that translates.
func (f Family) parse(text string) (driver driverkit.Driver, address parsedURL, err error) {
	scheme, _, hasScheme := strings.Cut(text, ":")
	driver, claimed := f.withScheme(strings.ToLower(scheme))
	claimed = claimed && hasScheme
	if at := slices.IndexFunc(f, func(d driverkit.Driver) bool { return d.Recognizes != nil && d.Recognizes(text) }); at >= 0 {
		driver, claimed = f[at], hasScheme
	}
	translators := f
	if claimed {
		translators = Family{driver}
	}
	for _, translator := range translators.Where(func(d driverkit.Driver) bool { return d.Translate != nil }) {
		url, flags, err := translator.Translate(text)
		if err != nil {
			return translator, address, err
		} else if url != "" {
			driver, claimed, text, address.flags = translator, true, url, flags
			break
		}
	}
	switch {
	case claimed:
		address.URL, err = driverkit.ParseURL(text, driver.Syntax)
	case client.MatchString(text):
		err = evtoutbox.BadSetting("URL", "is a command with options; give only its URL, as %s", f.Forms())
	case semicolons.MatchString(text):
		err = evtoutbox.BadSetting("URL", "is in the form of ADO.NET or ODBC, which does not say what kind of server it is for; give %s", f.Forms())
	default:
		err = evtoutbox.BadSetting("URL", "is not a kind of URL that this binary supports; give %s%s", f.Forms(), spelling.Hint(scheme, f.schemes()))
	}
	// A store's hosts and database are printed.
	if driver.OpenStore != nil && address.Hosts != nil && strayLogin.MatchString(address.Database()) {
		return driver, parsedURL{}, evtoutbox.BadSetting("URL", "has a password in its host or database; put a ? before the parameters, and & between them")
	}
	return driver, address, err
}

var secretParameter = regexp.MustCompile(`(?i)password|pwd|secret|token|authMechanismProperties`)

func secretsOf(address driverkit.URL) (secrets []string) {
	// A password that is also a name will be printed as that name, and masking
	// it there would give it away.
	if password, ok := address.User.Password(); ok && password != address.User.Username() && password != address.Path {
		secrets = append(secrets, password)
	}
	for name, values := range address.Query {
		if secretParameter.MatchString(name) {
			secrets = append(secrets, values...)
		}
	}
	return secrets
}
