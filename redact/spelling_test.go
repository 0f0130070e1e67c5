package redact_test

import (
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"html"
	"net/url"
	"strconv"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/stretchr/testify/assert"

	"github.com/evtoutbox/outbox/redact"
)

func each[T any](format string, units []T) (text string) {
	for _, unit := range units {
		text += fmt.Sprintf(format, unit)
	}
	return text
}

func unquoted(text string) string { return text[1 : len(text)-1] }

func inJSON(text string) string {
	quoted, _ := json.Marshal(text)
	return unquoted(string(quoted))
}

var escapings = map[string]func(string) string{
	"as it is":       func(s string) string { return s },
	"JSON":           inJSON,
	"PHP's JSON":     func(s string) string { return strings.ReplaceAll(inJSON(s), "/", `\/`) },
	"all JSON":       func(s string) string { return each(`\u%04X`, utf16.Encode([]rune(s))) },
	"Go":             func(s string) string { return unquoted(strconv.QuoteToASCII(s)) },
	"bytes":          func(s string) string { return each(`\x%02x`, []byte(s)) },
	"path":           url.PathEscape,
	"lower percents": func(s string) string { return each("%%%02x", []byte(s)) },
	"HTML":           html.EscapeString,
	"decimal HTML":   func(s string) string { return each("&#%d;", []rune(s)) },
	"hex HTML":       func(s string) string { return each("&#x%X;", []rune(s)) },
}

func TestASecretIsMaskedUnderAnyTwoEscapings(t *testing.T) {
	for _, password := range []string{`a/b"c<1`, `é/😀 &\n%41`, "tok/en+with=all&the/rest"} {
		var filter redact.Filter
		filter.Add(password)
		for innerName, inner := range escapings {
			for outerName, outer := range escapings {
				assert.Equal(t, "no *** here", filter.Text("no "+outer(inner(password))+" here"), "%s in %s", innerName, outerName)
			}
		}
	}
}

func TestASecretIsMaskedInOtherEncodings(t *testing.T) {
	const password = "a b/c?>>~1"
	var filter redact.Filter
	filter.Add(password)
	for _, spelling := range []string{url.QueryEscape(password), hex.EncodeToString([]byte(password)), each("%c\x00", []byte(password))} {
		assert.Equal(t, "***", filter.Text(spelling))
	}
	for _, encoding := range []*base64.Encoding{base64.StdEncoding, base64.URLEncoding} {
		for _, user := range []string{"ann:", "anna:", "annie:"} {
			basic := url.QueryEscape(encoding.EncodeToString([]byte(user + password)))
			assert.Regexp(t, `^\w{0,8}\*\*\*(%3D)*$`, filter.Text(basic))
		}
	}
}

func TestALongPartOfASecretIsMasked(t *testing.T) {
	const token = "sk_live_4eC39HqLyjWDarjtT1zdp7dc"
	var filter redact.Filter
	filter.Add(token)
	assert.Equal(t, "***... ***, ***", filter.Text(token[:14]+"... "+token[10:]+", "+strings.ToUpper(token)))
	assert.Equal(t, "use sk_live_ keys", filter.Text("use sk_live_ keys"))
}

func TestALoginInAnEscapedURLIsMasked(t *testing.T) {
	assert.Equal(t, `amqp:\/\/***@broker\/`, new(redact.Filter).Text(`amqp:\/\/guest:hunter2@broker\/`))
}

func TestTextWithNoSecretIsLeftAlone(t *testing.T) {
	const text = "100% of \\\"a&amp;b\\\" at C:\\new\\u00e9 %2F \xff shop--table.db"
	var filter redact.Filter
	filter.Add("hunter2")
	assert.Equal(t, text, filter.Text(text))
}

func TestRotatedSecretsStayMasked(t *testing.T) {
	var filter redact.Filter
	token := func(i int) string { return strings.Repeat(fmt.Sprintf("T%03d", i), 1024) }
	filter.Add("first/secret")
	for i := range 12 {
		filter.Add(token(i), token(i))
	}
	assert.Equal(t, "*** *** ***", filter.Text(`first\/secret `+token(0)+" "+token(11)[:20]))

	encoded := base64.StdEncoding.EncodeToString([]byte("first/secret"))
	filter.Add("first/secret")
	assert.Equal(t, "***", filter.Text(encoded), "one that comes back is masked in every way again")
}
