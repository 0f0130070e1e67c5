package demo

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/evtoutbox/outbox/internal/sleep"
)

// narrator prints the story, slowly if someone is watching.
type narrator struct {
	out   io.Writer
	paced bool
}

func (n narrator) say(ctx context.Context, format string, args ...any) {
	fmt.Fprintf(n.out, format+"\n", args...)
	if n.paced {
		sleep.For(ctx, 150*time.Millisecond)
	}
}

const lineIndent = "           "

func (n narrator) line(ctx context.Context, who, format string, args ...any) {
	n.say(ctx, "   %-7s %s", who, fmt.Sprintf(format, args...))
}

// wrap folds a text so that a line of it fits 80 columns.
func wrap(text string) string {
	var lines []string
	for word := range strings.FieldsSeq(text) {
		if last := len(lines) - 1; last >= 0 && len(lineIndent)+len(lines[last])+len(word) < 80 {
			lines[last] += " " + word
		} else {
			lines = append(lines, word)
		}
	}
	return strings.Join(lines, "\n"+lineIndent)
}
