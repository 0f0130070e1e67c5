package redact_test

import (
	"log/slog"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/evtoutbox/outbox/redact"
)

// marker is in each secret and nowhere else, so any of it in the output is a leak.
const marker = "Zq7xKw"

func FuzzFilter(f *testing.F) {
	f.Add("", "", "password ", " was refused")
	f.Add(`"\`, "é\n", "", "")
	f.Add("\x1b", "\u2028", "", "")
	f.Add("<&>", "\x7f\xff", "://", "@")
	f.Add("a@b:", "/ ?", "to ", ": refused")
	f.Fuzz(func(t *testing.T, head, tail, before, after string) {
		if strings.Contains(before+after, "Z") {
			t.Skip("the text could hold the marker itself")
		}
		password := head + marker + tail
		var told, untold redact.Filter
		told.Add(password)
		assert.NotContains(t, told.Text(before+password+after), marker)

		var logged strings.Builder
		for _, handler := range []slog.Handler{slog.NewTextHandler(told.Writer(&logged), nil), slog.NewJSONHandler(told.Writer(&logged), nil)} {
			slog.New(handler).Info("refused", "error", "the password "+password+" is wrong")
		}
		assert.NotContains(t, logged.String(), marker)

		address := url.URL{Scheme: "amqp", User: url.UserPassword("user", password), Host: "broker"}
		assert.NotContains(t, untold.Text(before+address.String()+after), marker)
	})
}
