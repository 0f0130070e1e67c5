package webhook

import (
	"cmp"
	"encoding/base64"
	"net/http"
	"net/url"
	"strings"

	"github.com/evtoutbox/outbox/redact"
)

// secretFilter masks whatever may be a credential, for a reply that echoes the request.
func (c Config) secretFilter(endpoint *url.URL) *redact.Filter {
	// A path is mostly names, such as "orders", which an error is easier to read with.
	names := append(strings.Split(endpoint.Path, "/"), endpoint.Path, endpoint.RawQuery)
	credentials := loginSecrets(endpoint.User)
	for parameter := range strings.SplitSeq(endpoint.RawQuery, "&") {
		credentials = append(credentials, valueOf(parameter))
	}
	for _, values := range endpoint.Query() {
		credentials = append(credentials, values...)
	}
	for _, value := range c.Headers {
		credentials = append(credentials, headerSecrets(value)...)
	}
	for _, signing := range c.Secrets {
		key, _ := base64.StdEncoding.DecodeString(strings.TrimPrefix(signing, secretPrefix)) // New has checked it.
		credentials = append(credentials, signing, string(key))
	}

	filter := new(redact.Filter)
	filter.Add(names...)
	filter.AddEvenWords(credentials...)
	return filter
}

// addedSecrets masks what the client itself put in a request, as an OAuth client or a
// cookie jar does.
func addedSecrets(sent *http.Request, given http.Header) *redact.Filter {
	filter := new(redact.Filter)
	if sent == nil { // A RoundTripper need not say.
		return filter
	}
	for name, values := range sent.Header {
		if given[name] == nil || name == "Authorization" || name == "Cookie" { // These two may be added in place.
			filter.AddEvenWords(headerSecrets(strings.Join(values, ", "))...)
		}
	}
	return filter
}

func headerSecrets(value string) []string {
	_, token, _ := strings.Cut(value, " ") // As in "Bearer TOKEN".
	secrets := []string{value, token}
	if login, err := base64.StdEncoding.DecodeString(token); err == nil {
		user, password, _ := strings.Cut(string(login), ":")
		secrets = append(secrets, loginSecrets(url.UserPassword(user, password))...)
	}
	for field := range strings.FieldsFuncSeq(value, func(r rune) bool { return r == ';' || r == ',' }) {
		secrets = append(secrets, strings.Trim(valueOf(field), `" `)) // As in a cookie.
	}
	return secrets
}

// loginSecrets takes a user with no password to be a token.
func loginSecrets(login *url.Userinfo) []string {
	if login == nil {
		return nil
	}
	password, _ := login.Password()
	pair := login.Username() + ":" + password
	return []string{cmp.Or(password, login.Username()), pair, base64.StdEncoding.EncodeToString([]byte(pair))}
}

// valueOf returns what follows "name=", or all of a field that has no name.
func valueOf(field string) string {
	return field[strings.Index(field, "=")+1:]
}
