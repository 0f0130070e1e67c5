package compat

import (
	"os"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit"
)

const (
	root   = "../.."
	module = "github.com/evtoutbox/outbox/"
)

func TestMain(m *testing.M) { testkit.Main(m) }

func recordMode() string { return os.Getenv("EVTOUTBOX_TEST_RECORD") }

func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(content)
}

func captured(pattern, text string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}
