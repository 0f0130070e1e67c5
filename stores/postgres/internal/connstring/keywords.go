package connstring

import (
	"net"
	"regexp"
	"slices"
	"strings"

	"github.com/evtoutbox/outbox/evtoutbox"
)

var (
	firstKeyword = regexp.MustCompile(`^\s*\w+\s*=`)
	placeKeyword = regexp.MustCompile(`(^|\s)(host|hostaddr|port|dbname|database|user|service)\s*=`)

	// In a value, a backslash takes the next character as it is.
	keyword   = regexp.MustCompile(`(?s)^\s*([\w.]+)\s*=\s*(?:'((?:[^'\\]|\\.)*)'|((?:[^\s'\\]|\\.)(?:[^\s\\]|\\.)*)|$)`)
	backslash = regexp.MustCompile(`(?s)\\(.)`)

	// A value takes in the next setting, which may be the password, if it is empty or no space follows it.
	runOn = regexp.MustCompile(`(?i)[;,&]\s*(host|port|dbname|database|user|username|password|pwd|sslmode)\s*(=|$)|^\w+=`)

	hostName   = regexp.MustCompile(`^[\w.-]+$`)
	portNumber = regexp.MustCompile(`^\d{1,5}$`)
)

func hasKeywords(text string) bool {
	return firstKeyword.MatchString(text) && placeKeyword.MatchString(text)
}

// readKeywords reads libpq's form, as in host=db dbname=shop password='a b'.
func readKeywords(text string) (connection, error) {
	c := connection{scheme: "postgres"}
	for strings.TrimSpace(text) != "" {
		found := keyword.FindStringSubmatch(text)
		if found == nil || runOn.MatchString(found[3]) && !strings.Contains(found[1], "password") && found[1] != "options" {
			return c, evtoutbox.BadSetting("URL", "is not of the form host=HOST dbname=DATABASE; put spaces between the settings, "+
				`single quotes around a value that is empty or has a space, and \ before each ' or \ in a value`)
		}
		c.parameters = append(c.parameters, parameter{name: found[1], encoded: escape(backslash.ReplaceAllString(found[2]+found[3], "$1"))})
		text = text[len(found[0]):]
	}
	// The login, hosts and database go where those who print the URL, mask it or look for a pattern expect them.
	if user, password := c.takeText("user"), c.takeText("password"); password != "" {
		c.authority = user + ":" + password + "@"
	} else if user != "" {
		c.authority = user + "@"
	}
	for i, p := range c.parameters {
		if p.name == "database" {
			c.parameters[i].name = "dbname"
		}
	}
	c.authority += c.takeHosts()
	c.path = "/" + c.takeText("dbname")
	return c, nil
}

// takeText returns a value that is still encoded. It leaves an empty one, which overrides a variable.
func (c *connection) takeText(name string) string {
	p, found := c.take(name)
	if found && p.encoded == "" && name != "user" {
		c.add(name, "")
	}
	return p.encoded
}

// takeHosts leaves in the query what a URL's host cannot be, such as a socket's directory.
func (c *connection) takeHosts() string {
	before := slices.Clone(c.parameters)
	host, _ := c.take("host")
	port, hasPort := c.take("port")
	hosts, ports := strings.Split(host.value(), ","), strings.Split(port.value(), ",")
	for i, host := range hosts {
		port := ports[min(i, len(ports)-1)]
		if !hostName.MatchString(host) && net.ParseIP(host) == nil || hasPort && !portNumber.MatchString(port) || len(ports) > 1 && len(ports) != len(hosts) {
			c.parameters = before
			return ""
		}
		hosts[i] = strings.TrimSuffix(net.JoinHostPort(host, port), ":")
	}
	return strings.Join(hosts, ",")
}
