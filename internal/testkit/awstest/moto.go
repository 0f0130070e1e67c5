// Package awstest gives tests SQS and SNS: the emulator moto, or a real account if
// EVTOUTBOX_TEST_AWS_REGION is set. TestMain must call [testkit.Main].
//
// Importing it keeps the test binary and its children from the metadata address, and, unless
// that variable is set, from any real credentials.
package awstest

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/smithy-go/logging"

	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/source"
)

// RegionVariable names the region of a real account, whose credentials are AWS's standard ones.
const RegionVariable = "EVTOUTBOX_TEST_AWS_REGION"

const region, login = "eu-west-1", "testing"

func init() { //nolint:gochecknoinits // No test may be able to leave it out.
	settings := map[string]string{"AWS_EC2_METADATA_DISABLED": "true"}
	if os.Getenv(RegionVariable) == "" {
		for _, variable := range os.Environ() {
			if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") {
				_ = os.Unsetenv(name)
			}
		}
		settings["AWS_ACCESS_KEY_ID"], settings["AWS_SECRET_ACCESS_KEY"] = login, login
		settings["AWS_CONFIG_FILE"], settings["AWS_SHARED_CREDENTIALS_FILE"] = os.DevNull, os.DevNull
	}
	for name, value := range settings {
		_ = os.Setenv(name, value)
	}
}

// Config returns the configuration for a server on loopback, with static credentials.
func Config(endpoint string) aws.Config {
	return aws.Config{
		Region: region, BaseEndpoint: &endpoint, Logger: logging.Nop{},
		Credentials: credentials.NewStaticCredentialsProvider(login, login, ""),
	}
}

// serve runs moto with two faults mended that SQS does not have. Its queues lose messages
// under concurrent requests, so it takes one at a time. And when a batch of a FIFO group
// becomes visible again, it would hand out the last message first.
//
// It also counts a queue's messages several times for each one that it handles. Doing so once
// in a request makes it much faster.
const serve = `
import functools, logging, sys, threading, time
from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from moto.sqs.models import Queue, SQSBackend
from werkzeug.serving import BaseWSGIServer, run_simple

turn, moto, original = threading.Condition(), DomainDispatcherApplication(create_backend_app), SQSBackend.receive_message
attributes = functools.cache(Queue.attributes.fget)

def receive(backend, name, count, wait, *args, **kwargs):
    end = time.time() + (wait or 0)
    while True:
        pending = backend.get_queue(name).pending_messages
        busy = {m.group_id or m.id for m in pending if not m.visible}
        held = {m: m.visible_at for m in pending if (m.group_id or m.id) in busy}
        pending.intersection_update(held)
        for m in held:
            m.visible_at = float("inf")
        messages = original(backend, name, count, 0, *args, **kwargs)
        for m in held:
            m.visible_at = held[m]
        if messages or time.time() >= end:
            return messages
        turn.wait(0.1)

def app(environ, start):
    with turn:
        if environ["REQUEST_METHOD"] == "HEAD":
            start("404 Not Found", [])
            return []
        attributes.cache_clear()
        return list(moto(environ, start))

SQSBackend.receive_message, Queue.attributes, BaseWSGIServer.request_queue_size = receive, property(attributes), 1024
logging.getLogger("werkzeug").setLevel(logging.ERROR)
run_simple(sys.argv[1], int(sys.argv[2]), app, threaded=True)
`

var moto = source.Product{
	Name: "moto", VariablePrefix: "EVTOUTBOX_TEST_MOTO", DefaultVersion: "5.1", Program: "moto_server", CondaName: "moto",
	VersionOf: func(program string) (string, error) {
		output, err := exec.Command(python(filepath.Dir(program)), "-c", "import importlib.metadata as m; print(m.version('moto'))").Output()
		return source.FirstVersion(string(output)), err
	},
}

// python returns the interpreter beside moto, or else the one on PATH.
func python(binDir string) string {
	beside, _ := exec.LookPath(filepath.Join(binDir, "python3"))
	return cmp.Or(beside, "python3")
}

var shared = sync.OnceValues(source.Recipe[*Account]{
	Product: moto, URLVariable: RegionVariable, FromURL: realAccount, FromBinaries: startMoto,
}.Obtain)

func realAccount(region string) (*Account, string, error) {
	loaded, err := config.LoadDefaultConfig(context.Background(), config.WithRegion(region))
	return &Account{Config: loaded}, "replaced by a real account", err
}

func startMoto(binDir string) (*Account, string, error) {
	port, err := testkit.FreePort()
	if err != nil {
		return nil, "", err
	}
	cmd := exec.Command(python(binDir), "-c", serve, testkit.Loopback, strconv.Itoa(port))
	if cmd.Dir, err = testkit.ScratchDir("moto"); err != nil {
		return nil, "", err
	}
	if _, err := testkit.StartDaemon(cmd, false, testkit.Accepts(port)); err != nil {
		return nil, "", fmt.Errorf("moto: %w", err)
	}
	version, err := moto.InstalledVersion(filepath.Join(binDir, moto.Program))
	addr := testkit.LoopbackAddr(port)
	return &Account{Config: Config("http://" + addr), addr: addr}, version, err
}
