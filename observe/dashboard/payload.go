package dashboard

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	maxTextShown = 64 << 10
	maxHexShown  = 8 << 10
	// maxJSONDepth bounds indenting, whose output grows with the square of the depth.
	maxJSONDepth = 24
)

// payloadView is the start of a payload, as JSON, Text or Hex.
type payloadView struct {
	Format      string
	Tokens      []token
	Size, Shown int
	// Readable is the format other than Hex that suits the payload, if one does.
	Readable string
}

// token is a run of text, with the class that colours it.
type token struct{ Class, Text string }

var jsonToken = regexp.MustCompile(`"(?:[^"\\]|\\.)*":?|[-\w.+]+|[^"\w-]+`)

func viewPayload(payload []byte, asHex bool) payloadView {
	view := payloadView{Size: len(payload)}
	head := payload[:min(len(payload), maxTextShown)]
	var indented bytes.Buffer
	switch {
	case !utf8.Valid(payload) || bytes.ContainsFunc(head, isBinary):
	case len(head) == len(payload) && isShallow(head) && json.Indent(&indented, head, "", "  ") == nil:
		view.Readable = "JSON"
	default:
		view.Readable = "Text"
	}

	switch view.Format = view.Readable; {
	case asHex || view.Readable == "":
		view.Format, head = "Hex", head[:min(len(head), maxHexShown)]
		view.Tokens = []token{{Text: hex.Dump(head)}}
	case view.Readable == "JSON":
		view.Tokens = colourJSON(indented.String())
	default:
		head = bytes.ToValidUTF8(head, nil) // The cut may have split a character.
		view.Tokens = []token{{Text: visibleLines(string(head))}}
	}
	view.Shown = len(head)
	return view
}

func isBinary(r rune) bool { return unicode.IsControl(r) && !unicode.IsSpace(r) }

func isShallow(text []byte) bool {
	depth := 0
	for _, part := range jsonToken.FindAll(text, -1) {
		if part[0] == '"' {
			continue
		}
		for _, c := range part {
			switch c {
			case '{', '[':
				if depth++; depth > maxJSONDepth {
					return false
				}
			case '}', ']':
				depth--
			}
		}
	}
	return true
}

// colourJSON splits valid JSON. It decodes nothing, so numbers keep all their digits.
func colourJSON(text string) []token {
	var tokens []token
	for _, part := range jsonToken.FindAllString(text, -1) {
		var class string
		switch first := rune(part[0]); {
		case first == '"' && strings.HasSuffix(part, ":"):
			class = "name"
		case first == '"':
			class = "string"
		case first == '-' || unicode.IsDigit(first) || unicode.IsLetter(first):
			class = "literal"
		}
		tokens = append(tokens, token{Class: class, Text: visibleLines(part)})
	}
	return tokens
}
