package rabbittest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/ory/dockertest/v3"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/source"
)

const rabbitUser = "testkit"

// A rabbitNode is a running broker.
type rabbitNode struct {
	url        string
	control    func(command ...string) error // runs rabbitmqctl; nil if the broker is not ours
	kill, boot func() error                  // nil unless the broker runs from installed binaries
}

var rabbitRecipe = source.Recipe[rabbitNode]{
	Product: source.Product{
		Name:           "RabbitMQ",
		VariablePrefix: "EVTOUTBOX_TEST_RABBITMQ",
		DefaultVersion: "4.2",
		Program:        "rabbitmq-server",
		UsualDirs:      func() []string { return []string{"/usr/lib/rabbitmq/bin", "/opt/homebrew/sbin", "/usr/local/sbin"} },
		VersionOf:      installedRabbitVersion,
		CondaName:      "rabbitmq-server",
		DockerImage:    "rabbitmq",
	},
	URLVariable:  "EVTOUTBOX_TEST_RABBITMQ_URL",
	FromURL:      rabbitFromURL,
	FromBinaries: rabbitFromBinaries,
	FromDocker:   rabbitFromDocker,
}

func rabbitFromURL(brokerURL string) (rabbitNode, string, error) {
	version, err := rabbitVersion(brokerURL)
	return rabbitNode{url: brokerURL}, version, err
}

func rabbitFromDocker(image source.Image) (node rabbitNode, version string, err error) {
	port, err := testkit.FreePort()
	if err != nil {
		return node, "", err
	}
	password := rand.Text()
	options := dockertest.RunOptions{Env: []string{"RABBITMQ_DEFAULT_USER=" + rabbitUser, "RABBITMQ_DEFAULT_PASS=" + password}}
	c, err := image.Run(options, map[int]int{5672: port})
	if err != nil {
		return node, "", err
	}
	node.url = rabbitURL(port, password)
	node.control = func(command ...string) error { return c.Exec(append([]string{"rabbitmqctl"}, command...)...) }
	err = testkit.Retry(testkit.StartTimeout, nil, func(context.Context) (err error) {
		version, err = rabbitVersion(node.url)
		return err
	})
	return node, version, err
}

// A nearly full laptop must not raise the disk alarm.
const rabbitConfig = `listeners.tcp.1 = %s
default_user = %s
default_pass = %s
disk_free_limit.absolute = 1MB
`

func rabbitFromBinaries(binDir string) (rabbitNode, string, error) {
	port, err := testkit.FreePort()
	if err != nil {
		return rabbitNode{}, "", err
	}
	return startRabbit(binDir, port, rand.Text())
}

func startRabbit(binDir string, amqpPort int, password string) (node rabbitNode, version string, err error) {
	// Packages link the name to a wrapper that changes user or home directory.
	// The scripts themselves are beside the wrapper.
	wrapper, err := filepath.EvalSymlinks(filepath.Join(binDir, "rabbitmq-server"))
	if err != nil {
		return node, "", err
	}
	scriptDir := filepath.Dir(wrapper)
	erlangDir, err := findErlang(scriptDir)
	if err != nil {
		return node, "", err
	}
	dir, err := testkit.ScratchDir("rabbitmq")
	if err != nil {
		return node, "", err
	}
	ports, err := testkit.FreePorts(2)
	if err != nil {
		return node, "", err
	}
	epmdPort, distributionPort := ports[0], ports[1]
	if err := errors.Join(
		os.WriteFile(filepath.Join(dir, "rabbitmq.conf"), fmt.Appendf(nil, rabbitConfig, testkit.LoopbackAddr(amqpPort), rabbitUser, password), 0o600),
		os.WriteFile(filepath.Join(dir, "enabled_plugins"), []byte("[].\n"), 0o600),
	); err != nil {
		return node, "", err
	}
	env := rabbitEnv(dir, erlangDir, epmdPort, distributionPort)
	command := func(binDir, program string, args ...string) *exec.Cmd {
		cmd := exec.Command(filepath.Join(binDir, program), args...)
		cmd.Dir, cmd.Env = dir, env
		return cmd
	}

	// Left to itself, Erlang starts its name server as a daemon that nobody stops.
	if _, err := testkit.StartDaemon(command(erlangDir, "epmd"), false, testkit.Accepts(epmdPort)); err != nil {
		return node, "", err
	}
	node.url = rabbitURL(amqpPort, password)
	node.control = func(args ...string) error {
		return testkit.RunToEnd(command(scriptDir, "rabbitmqctl", args...), testkit.StartTimeout)
	}
	node.kill = func() error { return killByPIDFile(filepath.Join(dir, pidFile)) }
	node.boot = func() error {
		_, err := testkit.StartDaemon(command(scriptDir, "rabbitmq-server"), false, func(context.Context) (err error) {
			version, err = rabbitVersion(node.url)
			return err
		})
		return err
	}
	err = node.boot()
	return node, version, err
}

// pidFile names the Erlang machine, which is a child of the script that starts it.
const pidFile = "rabbit.pid"

func killByPIDFile(path string) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil {
		return err
	}
	process, err := os.FindProcess(pid)
	if err != nil {
		return err
	}
	return errors.Join(process.Kill(), os.Remove(path))
}

// rabbitEnv keeps a broker and its tools inside dir and on loopback, and away
// from the settings of any broker that the machine already has.
func rabbitEnv(dir, erlangDir string, epmdPort, distributionPort int) []string {
	inherited := slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(entry, "RABBITMQ_") })
	return append(inherited,
		"PATH="+erlangDir+string(os.PathListSeparator)+os.Getenv("PATH"),
		"HOME="+dir, // for the Erlang cookie
		"ERL_EPMD_ADDRESS="+testkit.Loopback,
		"ERL_EPMD_PORT="+strconv.Itoa(epmdPort),
		// Every Erlang machine reads this, rabbitmqctl's too. Schedulers that
		// spin while idle would starve the tests on a small machine.
		"ERL_AFLAGS=-start_epmd false -kernel inet_dist_use_interface {127,0,0,1} +sbwt none +sbwtdcpu none +sbwtdio none",
		"RABBITMQ_NODENAME=rabbit@localhost",
		"RABBITMQ_DIST_PORT="+strconv.Itoa(distributionPort),
		"RABBITMQ_CONF_ENV_FILE="+filepath.Join(dir, "absent.conf"),
		"RABBITMQ_ADVANCED_CONFIG_FILE="+filepath.Join(dir, "absent.config"),
		"RABBITMQ_CONFIG_FILE="+filepath.Join(dir, "rabbitmq.conf"),
		"RABBITMQ_ENABLED_PLUGINS_FILE="+filepath.Join(dir, "enabled_plugins"),
		"RABBITMQ_MNESIA_BASE="+filepath.Join(dir, "data"),
		"RABBITMQ_PID_FILE="+filepath.Join(dir, pidFile),
		"RABBITMQ_LOG_BASE="+dir,
		"RABBITMQ_LOGS=-",
	)
}

// findErlang returns the directory of erl and epmd. It prefers the broker's own
// prefix, whose scripts are in PREFIX/lib/rabbitmq/sbin, to PATH.
func findErlang(scriptDir string) (string, error) {
	epmd, err := exec.LookPath(filepath.Join(scriptDir, "..", "..", "..", "bin", "epmd"))
	if err != nil {
		epmd, err = exec.LookPath("epmd")
	}
	return filepath.Dir(epmd), err
}

// installedRabbitVersion reads the name of the broker's own plugin, since the
// script has no --version and would start a broker.
func installedRabbitVersion(program string) (string, error) {
	script, err := filepath.EvalSymlinks(filepath.Join(filepath.Dir(program), "rabbitmq-server"))
	if err != nil {
		return "", err
	}
	plugins, _ := filepath.Glob(filepath.Join(filepath.Dir(script), "..", "plugins", "rabbit-[0-9]*"))
	if len(plugins) == 0 {
		return "", fmt.Errorf("no plugins beside %s", script)
	}
	return source.FirstVersion(filepath.Base(plugins[0])), nil
}

func rabbitURL(port int, password string) string {
	return "amqp://" + rabbitUser + ":" + password + "@" + testkit.LoopbackAddr(port) + "/"
}

func rabbitVersion(brokerURL string) (string, error) {
	conn, err := amqp.Dial(brokerURL)
	if err != nil {
		return "", err
	}
	return fmt.Sprint(conn.Properties["version"]), conn.Close()
}
