//go:build unix

package clients

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/awstest"
	"github.com/evtoutbox/outbox/internal/testkit/kafkatest"
	"github.com/evtoutbox/outbox/internal/testkit/natstest"
	"github.com/evtoutbox/outbox/internal/testkit/rabbittest"
	"github.com/evtoutbox/outbox/internal/testkit/redistest"
)

var pythonTools sync.Mutex

// python returns an interpreter that has the pinned drivers and tools, and not the client.
func python(t *testing.T) string {
	t.Helper()
	need(t, "python3", "make")
	pythonTools.Lock()
	defer pythonTools.Unlock()
	run(t, inRepository(t, "."), nil, "make", "clients/python/.venv/installed")
	return inRepository(t, "clients/python/.venv/bin/python")
}

// pytest takes more flags from PYTEST_ADDOPTS, such as -k.
func pytest(t *testing.T, env []string, args ...string) {
	t.Helper()
	output := run(t, inRepository(t, "clients/python"), env, python(t), append([]string{"-m", "pytest", "-q", "-ra"}, args...)...)
	t.Log(output)
	assert.NotContains(t, output, "is not set", "a server's tests were skipped")
}

func TestPythonSuite(t *testing.T) {
	t.Parallel()
	pytest(t, stores(t))
}

func TestPythonReadsEveryBroker(t *testing.T) {
	if !long {
		t.Skip("run by make test-long")
	}
	libraries, kafka, account := t.TempDir(), kafkatest.Shared(t), awstest.Shared(t)
	run(t, inRepository(t, "clients/python"), nil, python(t), "-m", "pip", "install", "--no-compile", "--target", libraries, "-r", "tests/requirements-brokers.txt")
	kafka.CreateTopic(t, "orders", 1)
	direct, subscribed := account.NewQueue(t, false), account.NewQueue(t, false)
	pytest(t, []string{
		"PYTHONPATH=" + libraries,
		"EVTOUTBOX_BIN=" + binary(t),
		"EVTOUTBOX_KAFKA_URL=" + kafka.URL(),
		"EVTOUTBOX_NATS_URL=" + natstest.NewServer(t).URL(),
		"EVTOUTBOX_RABBITMQ_URL=" + rabbittest.NewServer(t).URL(),
		"EVTOUTBOX_REDIS_URL=" + redistest.Redis.NewServer(t).URL(),
		"EVTOUTBOX_SQS_URL=" + direct.URL,
		"EVTOUTBOX_SNS_URL=" + subscribed.NewTopic(t, false),
		"EVTOUTBOX_SNS_QUEUE_URL=" + subscribed.URL,
		"AWS_ENDPOINT_URL=" + aws.ToString(account.Config.BaseEndpoint),
		"AWS_REGION=" + account.Config.Region,
	}, "tests/test_brokers.py")
}

func TestPythonInstallsAndRunsItsReadme(t *testing.T) {
	t.Parallel()
	need(t, "git")
	tools, repository, wheels := python(t), t.TempDir(), t.TempDir()
	pip := func(t *testing.T, args ...string) {
		t.Helper()
		run(t, wheels, nil, tools, append([]string{"-m", "pip"}, args...)...)
	}
	// This is a repository of its own, so that changes count before they are committed.
	git := []string{"--git-dir", filepath.Join(repository, ".git"), "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"}
	run(t, repository, nil, "git", "init")
	run(t, inRepository(t, "."), nil, "git", append(git, "--work-tree", ".", "add", "clients/python")...)
	run(t, repository, nil, "git", append(git, "commit", "--message", "The client")...)
	pip(t, "wheel", "--no-index", "--no-build-isolation", inRepository(t, "clients/python"))
	built, err := filepath.Glob(filepath.Join(wheels, "*.whl"))
	require.NoError(t, err)
	require.Len(t, built, 1)

	readme, err := os.ReadFile(inRepository(t, "clients/python/README.md"))
	require.NoError(t, err)
	var examples []string
	for _, block := range strings.Split(string(readme), "```python\n")[1:] {
		code, _, _ := strings.Cut(block, "```")
		examples = append(examples, code)
	}

	for name, source := range map[string]string{"wheel": built[0], "git": "git+file://" + repository + "#subdirectory=clients/python"} {
		t.Run(name, func(t *testing.T) {
			home := t.TempDir()
			run(t, home, nil, tools, "-m", "venv", "--without-pip", "venv")
			user := filepath.Join(home, "venv/bin/python")
			pip(t, "--python", user, "install", source)
			installed, err := filepath.Glob(filepath.Join(home, "venv/lib/*/site-packages/*/*"))
			require.NoError(t, err)
			var names []string
			for _, path := range installed {
				assert.Regexp(t, `^evtoutbox`, filepath.Base(filepath.Dir(path)), "it has no dependency")
				names = append(names, filepath.Base(path))
			}
			assert.Contains(t, names, "py.typed")

			run(t, home, nil, binary(t), "migrate", "--store", "sqlite:shop.db")
			id := strings.TrimSpace(strings.TrimPrefix(run(t, home, nil, user, "-c", examples[0]), "enqueued "))
			run(t, home, nil, user, "-c", examples[len(examples)-1])

			output, err := os.Create(filepath.Join(home, "delivered"))
			require.NoError(t, err)
			defer output.Close()
			relay := exec.Command(binary(t), "relay", "--store", "sqlite:shop.db", "--transport", "stdout:")
			relay.Dir, relay.Stdout, relay.Stderr = home, output, t.Output()
			testkit.Start(t, relay)
			var line []byte
			require.Eventually(t, func() bool {
				line, _ = os.ReadFile(output.Name())
				return strings.HasSuffix(string(line), "\n")
			}, patience, poll)
			assert.Regexp(t, `^\{"id":"`+id+`","topic":"orders.placed","key":"order-1",.*"payload":"\{\\"id\\":1\}"`, string(line))
		})
	}
}
