package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sort"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
	"github.com/evtoutbox/outbox/relaycmd/internal/spelling"
)

// file is a YAML file, for the errors about it.
type file struct {
	path    string
	drivers connect.Drivers
}

func (f file) at(line int) string { return fmt.Sprintf("%s, line %d", f.path, line) }

func (f file) fault(node *yaml.Node, format string, args ...any) error {
	return connect.Misuse("%s: %s", f.at(node.Line), fmt.Sprintf(format, args...))
}

func (f file) read() ([]byte, error) {
	saved, err := os.ReadFile(f.path)
	if pathErr, ok := errors.AsType[*os.PathError](err); ok {
		return nil, fmt.Errorf("%w: --config: %w; give the path of a YAML file that this user can read", evtoutbox.ErrSetup, pathErr.Err)
	}
	return saved, err
}

// decode returns the file's one document.
func (f file) decode(saved []byte) (*yaml.Node, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), saved)
	if err != nil {
		return nil, connect.Misuse("%s is not UTF-8; save it as UTF-8", f.path)
	}
	switch all, err := documents(text); {
	case err != nil:
		return nil, f.syntaxError(text, err)
	case len(all) == 0:
		return nil, connect.Misuse("%s has no settings; it needs at least store and transport", f.path)
	case len(all) > 1:
		return nil, f.fault(all[1], "a second document begins; remove the ---, and put several outboxes under the key outboxes")
	default:
		return all[0].Content[0], nil
	}
}

// documents leaves out those that are empty.
func documents(text []byte) (all []*yaml.Node, _ error) {
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		document := new(yaml.Node)
		switch err := decoder.Decode(document); {
		case errors.Is(err, io.EOF):
			return all, nil
		case err != nil:
			return nil, err
		case !isNull(document.Content[0]):
			all = append(all, document)
		}
	}
}

// syntaxError leaves out the parser's words, which can repeat a secret. Its line is often
// missing or that of the enclosing block, so this finds the first that brings the error.
func (f file) syntaxError(text []byte, cause error) error {
	lines := bytes.SplitAfter(text, []byte("\n"))
	at := sort.Search(len(lines)-1, func(last int) bool {
		_, err := documents(bytes.Join(lines[:last+1], nil))
		return err != nil && err.Error() == cause.Error()
	})
	return connect.Misuse("%s: this is not valid YAML; check that it is UTF-8, lined up with plain spaces and has a space after the colon, and that quotes and brackets are closed; "+
		"quote a value that begins with a sign such as * or ends in a colon", f.at(at+1))
}

func isNull(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.ShortTag() == "!!null" }

func resolve(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

// pair is one key of a mapping, and its value.
type pair struct{ key, value *yaml.Node }

// pairs returns a mapping's keys in order, and then those that it merges with <<.
func (f file) pairs(node *yaml.Node, what string, depth int) (own []pair, err error) {
	const deepestMerge = 8
	switch node = resolve(node); {
	case node.Kind != yaml.MappingNode:
		return nil, f.fault(node, "%s must be lines of the form key: value, with a space after each colon", what)
	case depth > deepestMerge:
		return nil, f.fault(node, "the << keys lead in a circle, or too deep")
	}
	var merged []*yaml.Node
	find := func(p pair) int {
		return slices.IndexFunc(own, func(q pair) bool { return spelling.Fold(q.key.Value) == spelling.Fold(p.key.Value) })
	}
	for nodes := range slices.Chunk(node.Content, 2) {
		p := pair{key: nodes[0], value: resolve(nodes[1])}
		switch earlier := find(p); {
		case p.key.ShortTag() == "!!merge" && p.value.Kind == yaml.SequenceNode:
			merged = append(merged, p.value.Content...)
		case p.key.ShortTag() == "!!merge":
			merged = append(merged, p.value)
		case earlier >= 0:
			return nil, f.fault(p.key, "the key%s is also on line %d; keep one", spelling.Quoted(p.key.Value), own[earlier].key.Line)
		default:
			own = append(own, p)
		}
	}
	for _, base := range merged {
		inherited, err := f.pairs(base, "what << merges", depth+1)
		if err != nil {
			return nil, err
		}
		own = append(own, slices.DeleteFunc(inherited, func(p pair) bool { return find(p) >= 0 })...)
	}
	return own, nil
}

// text returns a key's value as it is written, whatever type YAML would give it.
func (f file) text(key string, p pair, takesSeveral bool) (string, error) {
	items := []*yaml.Node{p.value}
	if takesSeveral && p.value.Kind == yaml.SequenceNode {
		items = p.value.Content
	}
	var texts []string
	for _, item := range items {
		switch item = resolve(item); {
		case item.Kind != yaml.ScalarNode:
			return "", f.fault(p.key, "%s takes one value, on the same line; put it in quotes if it has [ { or a colon and a space", key)
		case !strings.HasPrefix(item.ShortTag(), "!!"):
			return "", f.fault(p.key, "the value of %s begins with !; put it in quotes", key)
		case isNull(item):
			return "", f.fault(p.key, "%s has no value; give one, in quotes if it begins with # or &, or remove the line", key)
		case strings.TrimLeft(item.Value, "“”‘’„") != item.Value:
			return "", f.fault(p.key, "the value of %s is in curly quotes; type straight ones", key)
		}
		texts = append(texts, cmp.Or(connect.Trim(item.Value), item.Value))
	}
	return strings.Join(texts, " "), nil
}

// headers returns a line for each, from a mapping, a list or one value.
func (f file) headers(key string, p pair) (string, error) {
	items := []*yaml.Node{p.value}
	if p.value.Kind == yaml.SequenceNode {
		items = p.value.Content
	}
	var lines []string
	for _, item := range items {
		if item = resolve(item); item.Kind != yaml.MappingNode {
			line, err := f.text(key, pair{p.key, item}, false)
			if err != nil {
				return "", err
			}
			lines = append(lines, line)
			continue
		}
		headers, err := f.pairs(item, key, 0)
		if err != nil {
			return "", err
		}
		for _, header := range headers {
			value, err := f.text("a header of "+key, header, false)
			if err != nil {
				return "", err
			}
			if strings.Contains(header.key.Value+value, "\n") {
				return "", f.fault(header.key, "a header of %s has more than one line", key)
			}
			lines = append(lines, header.key.Value+": "+value)
		}
	}
	return strings.Join(lines, "\n"), nil
}
