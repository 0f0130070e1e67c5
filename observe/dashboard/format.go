package dashboard

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/inspect"
)

// visible spells out the characters that would hide or reorder text, or act on a
// terminal that it is pasted into. Markup is the templates' business.
func visible(text string) string { return spellOut(text, "") }

// visibleLines is visible for text that has lines.
func visibleLines(text string) string { return spellOut(text, "\n\t") }

func spellOut(text, kept string) string {
	var out strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		switch {
		case r == utf8.RuneError && size == 1:
			fmt.Fprintf(&out, `\x%02x`, text[0])
		case unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp) && !strings.ContainsRune(kept, r):
			fmt.Fprintf(&out, `\u%04x`, r)
		default:
			out.WriteRune(r)
		}
		text = text[size:]
	}
	return out.String()
}

// preview returns the start of a text that is too long to show unasked, and otherwise nothing.
func preview(text string) string {
	const longest, shown = 240, 160
	if runes := []rune(text); len(runes) > longest {
		return string(runes[:shown]) + "…"
	}
	return ""
}

// number writes a count with commas.
func number(n int) string {
	if n < 1000 {
		return strconv.Itoa(n)
	}
	return fmt.Sprintf("%s,%03d", number(n/1000), n%1000)
}

func decimal(n float64) string {
	if n >= 10 {
		return number(int(math.Round(n)))
	}
	return strconv.FormatFloat(math.Round(n*10)/10, 'f', -1, 64)
}

func plural(n int, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return number(n) + " " + many
}

// roughly is the mark of an estimate.
func roughly(estimated bool) string {
	if estimated {
		return "≈"
	}
	return ""
}

func countOf(counts evtoutbox.Counts, status evtoutbox.Status) string {
	return roughly(inspect.IsEstimate(counts, status)) + number(counts.ByStatus[status])
}

func backlogOf(counts evtoutbox.Counts) string {
	return roughly(counts.Estimated) + number(inspect.Backlog(counts))
}

// duration writes the two largest units.
func duration(d time.Duration) string {
	const day = 24 * time.Hour
	pair := func(large, small time.Duration, largeName, smallName string) string {
		if rest := d % large / small; rest > 0 {
			return fmt.Sprintf("%d %s %d %s", d/large, largeName, rest, smallName)
		}
		return fmt.Sprintf("%d %s", d/large, largeName)
	}
	switch {
	case d <= 0:
		return "0 s"
	case d < time.Second:
		return fmt.Sprintf("%d ms", d.Milliseconds())
	case d < time.Minute:
		return fmt.Sprintf("%d s", d/time.Second)
	case d < time.Hour:
		return pair(time.Minute, time.Second, "min", "s")
	case d < day:
		return pair(time.Hour, time.Minute, "h", "min")
	}
	return pair(day, time.Hour, "d", "h")
}

func relative(ago time.Duration) string {
	switch {
	case ago.Abs() < time.Second:
		return "just now"
	case ago < 0:
		return "in " + duration(ago.Abs())
	}
	return duration(ago) + " ago"
}

func byteSize(n int) string {
	switch {
	case n < 1<<10:
		return plural(n, "byte", "bytes")
	case n < 1<<20:
		return decimal(float64(n)/(1<<10)) + " KiB"
	}
	return decimal(float64(n)/(1<<20)) + " MiB"
}
