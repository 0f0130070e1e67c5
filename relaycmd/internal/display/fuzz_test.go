package display_test

import (
	"encoding/json"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/relaycmd/internal/display"
)

var obeyed = regexp.MustCompile(`[\p{Cc}\x{061c}\x{200e}\x{200f}\x{2028}-\x{202e}\x{2066}-\x{2069}]`)

func addHostileTexts(f *testing.F) {
	for _, seed := range []string{"", "plain é", "\x1b[2J\x1b]0;title\a", "a\tb\r\nc", "\u009b\u202e\u2028\x7f", "\xff\xc2", `"\n`} {
		f.Add(seed)
	}
}

func FuzzText(f *testing.F) {
	addHostileTexts(f)
	f.Fuzz(func(t *testing.T, text string) {
		shown := display.Text(text)
		assert.True(t, utf8.ValidString(shown))
		assert.NotRegexp(t, obeyed, shown)
		if !strings.ContainsAny(text, `"\`) {
			read, err := strconv.Unquote(`"` + shown + `"`)
			require.NoError(t, err)
			assert.Equal(t, text, read, "it reads back as a Go string")
		}

		var table display.Table
		table.Row(text, "end")
		assert.Equal(t, shown+"  end\n", table.String())
	})
}

func FuzzJSONLine(f *testing.F) {
	addHostileTexts(f)
	f.Fuzz(func(t *testing.T, payload string) {
		line, err := display.JSONLine(display.PayloadOf([]byte(payload)))
		require.NoError(t, err)
		assert.NotRegexp(t, obeyed, strings.TrimSuffix(string(line), "\n"))

		var read display.Payload
		require.NoError(t, json.Unmarshal(line, &read))
		if read.Text == nil {
			read.Text = new(string(read.Base64))
		}
		assert.Equal(t, payload, *read.Text)
	})
}
