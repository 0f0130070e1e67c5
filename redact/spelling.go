package redact

import (
	"encoding/base64"
	"encoding/hex"
	"html"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"
)

// Base64 and hex rewrite a whole text, so the secret is encoded to be looked for.
// Escapes may or may not be used for each character, so the text is decoded instead.

// spellings returns the secret and its encodings.
func spellings(secret string) []string {
	all := []string{
		secret, inHex(secret), strings.ToUpper(inHex(secret)),
		strings.ReplaceAll(secret, " ", "+"), // As in a form.
		string([]rune(secret)),               // As JSON repairs invalid UTF-8.
	}
	for _, encoding := range []*base64.Encoding{base64.RawStdEncoding, base64.RawURLEncoding} {
		// Inside a longer text, as in Basic auth, a secret may begin anywhere in a
		// group of three bytes. The characters at its edges depend on its neighbours.
		for before := range 3 {
			encoded := encoding.EncodeToString(append(make([]byte, before), secret...))
			first, end := (before*8+5)/6, (before+len(secret))*8/6
			all = append(all, encoded[first:end], encoded[first:])
		}
	}
	slices.Sort(all)
	return slices.Compact(all)
}

func inHex(secret string) string { return hex.EncodeToString([]byte(secret)) }

// fold evens out letter case, and the white space that one-line errors rewrite. It
// keeps each byte in its place.
func fold(text string) string {
	folded := []byte(text)
	for i, b := range folded {
		if 'A' <= b && b <= 'Z' {
			folded[i] = b - 'A' + 'a'
		} else if b < ' ' {
			folded[i] = ' '
		}
	}
	return string(folded)
}

// An escaping is one way to write characters as others.
type escaping struct {
	lead    string // What each escape begins with.
	pattern *regexp.Regexp
	decode  func(escape string) string
}

var (
	escapings = []escaping{
		{`\`, regexp.MustCompile(`\\(?:u[dD][89abAB]\w\w\\u\w{4}|u\w{4}|U\w{8}|x\w\w|[0-3][0-7]{2}|.)`), decodeBackslash},
		{"%", regexp.MustCompile(`%[[:xdigit:]]{2}`), func(escape string) string { text, _ := url.PathUnescape(escape); return text }},
		{"&", regexp.MustCompile(`&#?\w{1,32};`), html.UnescapeString},
		{"\x00", regexp.MustCompile(`\x00`), func(string) string { return "" }}, // UTF-16, near enough.
	}
	unfinishedEscape = regexp.MustCompile(`(?:\\+\w{0,8}|%\w?|&#?\w{0,8})$`)
)

func decodeBackslash(escape string) string {
	if halves := strings.Split(escape, `\u`); len(halves) == 3 {
		high, _ := strconv.ParseUint(halves[1], 16, 16)
		low, _ := strconv.ParseUint(halves[2], 16, 16)
		return string(utf16.DecodeRune(rune(high), rune(low)))
	}
	if text, err := strconv.Unquote(`"` + escape + `"`); err == nil {
		return text
	}
	return escape[1:] // As in \/ and \'.
}

// A reading is a text with some layers of escapes undone.
type reading struct {
	text string
	// origins has the place in the first text of each byte, and of the end. It is nil
	// for that text itself.
	origins []int
}

func (r reading) origin(at int) int {
	if r.origins == nil {
		return at
	}
	return r.origins[at]
}

// readings undoes the escapings in every order. To undo them all at once would also
// decode what only looks like an escape, in the secret itself.
func readings(text string) []reading {
	// A proxy's JSON around an endpoint's, quoted by an error, quoted by a log.
	const deepest = 4
	all := []reading{{text: text}}
	for depth, from := 0, 0; depth < deepest; depth++ {
		layer := all[from:]
		from = len(all)
		for _, r := range layer {
			for _, e := range escapings {
				if !strings.Contains(r.text, e.lead) {
					continue
				}
				if next := r.undo(e); !slices.ContainsFunc(all, func(known reading) bool { return known.text == next.text }) {
					all = append(all, next)
				}
			}
		}
	}
	return all
}

func (r reading) undo(e escaping) reading {
	text, origins := make([]byte, 0, len(r.text)), make([]int, 0, len(r.text)+1)
	done := 0
	copyUpTo := func(end int) {
		for ; done < end; done++ {
			text, origins = append(text, r.text[done]), append(origins, r.origin(done))
		}
	}
	for _, escape := range e.pattern.FindAllStringIndex(r.text, -1) {
		copyUpTo(escape[0])
		written := r.text[escape[0]:escape[1]]
		if decoded := e.decode(written); decoded != written {
			for _, b := range []byte(decoded) {
				text, origins = append(text, b), append(origins, r.origin(done))
			}
			done = escape[1]
		}
	}
	copyUpTo(len(r.text))
	return reading{string(text), append(origins, r.origin(done))}
}
