package cli

import (
	"log/slog"
	"time"
)

func (a *app) newLog(format string, level slog.Leveler) *slog.Logger {
	if format != "json" {
		return slog.New(slog.NewTextHandler(a.stderr, &slog.HandlerOptions{Level: level}))
	}
	// Each value is masked on its own, since masking a whole line could break its JSON.
	mask := func(_ []string, attr slog.Attr) slog.Attr {
		switch value := attr.Value.Any().(type) {
		case string:
			return slog.String(attr.Key, a.connect.Secrets.Text(value))
		case time.Duration:
			return slog.String(attr.Key, value.String())
		case error:
			return slog.String(attr.Key, a.connect.Secrets.Text(value.Error()))
		}
		return attr
	}
	return slog.New(slog.NewJSONHandler(a.process.Stderr, &slog.HandlerOptions{Level: level, ReplaceAttr: mask}))
}
