package config_test

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
)

func FuzzFileLoadsOrIsRefusedByName(f *testing.F) {
	for _, seed := range []string{
		"store: sqlite:a.db\ntransport: \"stdout:\"\npoll: 1s\nmax-in-flight: 010\npoll-only: yes\n",
		"outboxes:\n  a: &a\n    store: ${A}\n    routes:\n    - {topic: \"x.*\", transport: \"stdout:\"}\n  b:\n    <<: *a\n",
		"&a\n<<: *a\n", "lease: 3 days\n", "store: $${A} ${", "\xff\xfes\x00", "a: b\n---\nc: d\n", "\"\\e[2J\": 1\n", "? [a]\n: b\n",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, file string) {
		daemon, err := load(t, file)
		if err == nil {
			assert.NotEmpty(t, daemon.Outboxes)
			return
		}
		require.ErrorIs(t, err, connect.ErrMisuse)
		assert.Regexp(t, `relay\.yaml|--[a-z]`, err.Error(), "it names the file or the setting")
		assert.False(t, strings.ContainsFunc(err.Error(), unicode.IsControl), "%q", err)
	})
}

func FuzzMistakesNeverShowASecret(f *testing.F) {
	for _, seed := range [][2]string{{"", ""}, {"*", ""}, {"!", ""}, {"&", ""}, {"[", ""}, {"a: ", ""}, {"\"", "\\q"}, {"${", ""}, {"!!int ", ""}, {"\n", ": a"}} {
		f.Add(seed[0], seed[1])
	}
	f.Fuzz(func(t *testing.T, head, tail string) {
		if strings.Contains(head, "\n") && strings.Contains(head, ":") {
			t.Skip("it could become another setting, such as a name, which is no secret")
		}
		for _, key := range []string{"bearer-token", "store", "poll", "max-in-flight", "log-format"} {
			if _, err := load(t, "transport: \"stdout:\"\n"+key+": "+head+hidden+tail+"\n"); err != nil {
				assert.NotContains(t, err.Error(), hidden)
			}
		}
	})
}

func FuzzQuotedValueIsReadAsWritten(f *testing.F) {
	for _, seed := range []string{"plain", "010", "null", "a: #b", "${A}", "$$", `"\`, "é"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, token string) {
		token = "<" + token + ">"
		if evtoutbox.CleanErrorText(token) != token || strings.ContainsAny(token, "\ufffe\uffff") {
			t.Skip("YAML cannot hold it as it is")
		}
		quoted, err := json.Marshal(strings.ReplaceAll(token, "${", "$${"))
		require.NoError(t, err)
		daemon, err := load(t, "store: sqlite:a.db\ntransport: \"stdout:\"\nbearer-token: "+string(quoted))
		require.NoError(t, err)
		assert.Equal(t, token, daemon.Outboxes[0].Routes[0].Transport.Option("bearer-token").Value)
	})
}
