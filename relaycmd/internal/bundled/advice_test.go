package bundled_test

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/relaycmd/internal/cli"
	"github.com/evtoutbox/outbox/relaycmd/internal/config"
)

// onlyForPrograms has a part of each text that advises something in Go and nothing else, by why the binary never prints it.
var onlyForPrograms = map[string][]string{
	"the binary makes its own clients, and never closes one that is in use": {
		"is nil", "sqlite.Open", "SetMaxOpenConns", "kgo.RecordPartitioner", "kgo.SASL", "amqp.Config.Recovery", "until Run returns", "before Disconnect",
	},
	"the binary refuses that first, in its own words": {"Config.Routes", "raise MaxMessageBytes", "NoReplicas", "set ContentType", "with NewRelay"},
	"the binary has the transaction, or no receiver":  {"inside WithTransaction", "kgo.NoResetOffset", "kgo.SessionTimeout", "kgo.MaxDecompress", "InboxConfig.Outbox"},
	"it is about a driver of the builder's own":       {"storekit.CancellingDatabase", "relaycmd: the driver"},
	"an inbox's handlers run in a program":            {"raise MaxHandlers"},
	"it is a server's name, and not Go's":             {"with JetStream"},
	"the URL of the binary can do it too":             {"default_query_exec_mode"},
}

var (
	namedCommand  = regexp.MustCompile("(?m)(?:`|^ +|\\| )evtoutbox ([a-z]+)([^`|\n]*)")
	namedFlag     = regexp.MustCompile(`(?:^|[\s(\[` + "`" + `])--([a-z][a-z-]*[a-z])(?:$|[^\w%*-])`)
	namedVariable = regexp.MustCompile(`EVTOUTBOX_([A-Z_]*[A-Z])\b`)
	namedKey      = regexp.MustCompile(`(?:set ([a-z-]+): true|the key ([a-z-]+s)$)`)
	adviceInGo    = regexp.MustCompile(`\b(?:call|set|raise|give|leave|remove|use|pass|make|open|keep|stop|with|or) (?:[\w']+ ){0,5}(?:[a-z]+|Config|Admin|Relay)\.[A-Z][a-z]|\b(?:call|set|raise|with|inside|before|while|or|client|both) (?:[A-Z][a-z]+[A-Z]\w*[a-z]\w*|Run|Migrate|Subscribe|Disconnect|Replicas|Schema|Retention|Lease)\b`)
)

// vocabulary is what the binary has.
type vocabulary struct {
	commands map[string]*cobra.Command
	flags    map[string]bool
	keys     map[string][]string
}

func newVocabulary() vocabulary {
	v := vocabulary{map[string]*cobra.Command{}, map[string]bool{"help": true, "version": true}, config.Keys(newConnector().Drivers)}
	for _, cmd := range cli.Commands(drivers...) {
		cmd.InitDefaultHelpFlag()
		v.commands[cmd.Name()] = cmd
		cmd.Flags().VisitAll(func(flag *pflag.Flag) { v.flags[flag.Name] = true })
	}
	return v
}

// lacks returns what the text names or advises, and the binary does not have.
func (v vocabulary) lacks(text string) (lacking []string) {
	for _, named := range namedCommand.FindAllStringSubmatch(text, -1) {
		cmd := v.commands[named[1]]
		if cmd == nil {
			lacking = append(lacking, "the command "+named[1])
			continue
		}
		own, _, _ := strings.Cut(named[2], " -- ")
		for _, flag := range namedFlag.FindAllStringSubmatch(strings.ReplaceAll(own, " ", "  "), -1) {
			if cmd.Flags().Lookup(flag[1]) == nil {
				lacking = append(lacking, named[1]+" --"+flag[1])
			}
		}
	}
	// "--name VALUE" shows the form of any flag.
	for _, flag := range namedFlag.FindAllStringSubmatch(strings.ReplaceAll(text, " ", "  "), -1) {
		if !v.flags[flag[1]] && flag[1] != "name" {
			lacking = append(lacking, "--"+flag[1])
		}
	}
	for _, variable := range namedVariable.FindAllStringSubmatch(text, -1) {
		if !v.flags[strings.ToLower(strings.ReplaceAll(variable[1], "_", "-"))] {
			lacking = append(lacking, variable[0])
		}
	}
	for _, key := range namedKey.FindAllStringSubmatch(text, -1) {
		if !slices.Contains(v.keys["top"], key[1]+key[2]) {
			lacking = append(lacking, "the key "+key[1]+key[2])
		}
	}
	if advice := adviceInGo.FindString(text); advice != "" && !namedFlag.MatchString(text) && !namedCommand.MatchString(text) && !isOnlyForPrograms(text) {
		lacking = append(lacking, fmt.Sprintf("a way to %q", advice))
	}
	return lacking
}

func isOnlyForPrograms(text string) bool {
	for _, parts := range onlyForPrograms {
		if slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(text, part) }) {
			return true
		}
	}
	return false
}

// mayAdvise spares the patterns most texts, which are names, or statements of several lines.
func mayAdvise(text string) bool {
	return strings.Contains(strings.ToLower(text), "evtoutbox") || strings.Contains(text, "--") || strings.Contains(text, " ") && !strings.Contains(text, "\n")
}

// textOf joins the literals of a sum. A conversion to connect.Flag is written as that flag.
func textOf(node ast.Node) (text string, ok bool) {
	switch node := node.(type) {
	case *ast.BasicLit:
		text, err := strconv.Unquote(node.Value)
		return text, err == nil && node.Kind == token.STRING
	case *ast.BinaryExpr:
		left, isLeft := textOf(node.X)
		right, isRight := textOf(node.Y)
		return left + right, isLeft && isRight && node.Op == token.ADD
	case *ast.CallExpr:
		if len(node.Args) == 1 && matches(`(^|\{connect )Flag\}?$|origin\} Name\}$`, fmt.Sprint(node.Fun)) {
			text, ok = textOf(node.Args[0])
			return "--" + text, ok
		}
	}
	return "", false
}

func TestNoTextAdvisesWhatTheBinaryLacks(t *testing.T) {
	t.Parallel()
	v, flagsNamed := newVocabulary(), 0
	for _, dir := range []string{"evtoutbox", "storekit", "driverkit", "stores", "transports", "observe", "relaycmd", "internal/inspect", "internal/schedule"} {
		require.NoError(t, filepath.WalkDir(filepath.Join(root, dir), func(path string, _ fs.DirEntry, err error) error {
			if err != nil || !strings.HasSuffix(path, ".go") || matches(`_test\.go$|test/|/receiver\.go$`, filepath.ToSlash(strings.TrimPrefix(path, root))) {
				return err
			}
			file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
			ast.Inspect(file, func(node ast.Node) bool {
				text, isText := textOf(node)
				if isText && mayAdvise(text) {
					flagsNamed += len(namedFlag.FindAllString(text, -1))
					for _, lacking := range v.lacks(text) {
						t.Errorf("%s: the binary lacks %s: %s", path, lacking, text)
					}
				}
				return !isText
			})
			return err
		}))
	}
	assert.Greater(t, flagsNamed, 100)
	for _, name := range append(slices.Collect(maps.Keys(v.commands)), "config", "health", "tenants") {
		assert.Empty(t, v.lacks(run(t, 0, "help", name).stdout.String()), "the help of %s", name)
	}
}

func TestAdviceThatTheBinaryCannotFollowIsFound(t *testing.T) {
	v := newVocabulary()
	for _, text := range []string{
		"run `evtoutbox receive`", "run `evtoutbox status --lease 1m`", "raise --webhook-sockets", "give it (--tls-authority)", "set EVTOUTBOX_RETENSION",
		"or set migrates: true", "or set both AllowEviction and Replicas", "give the client SetServerAPIOptions", "raise the largest batch with kgo.ProducerBatchMaxBytes",
	} {
		assert.NotEmpty(t, v.lacks(text), text)
	}
}
