//go:build unix

package chaos

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"testing"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/evtoutbox/outbox/internal/testkit"
)

// actorVariable makes a copy of the test binary play a role in place of testing.
const actorVariable = "EVTOUTBOX_TEST_CHAOS_ACTOR"

// A role has one field set.
type role struct {
	Producer *producerRole
	Relay    *riggedRole
	Broker   *brokerRole
}

func TestMain(m *testing.M) {
	script := os.Getenv(actorVariable)
	if script == "" {
		testkit.Main(m)
	}
	var r role
	err := json.Unmarshal([]byte(script), &r)
	switch {
	case r.Producer != nil:
		err = r.Producer.play()
	case r.Relay != nil:
		err = r.Relay.play()
	case r.Broker != nil:
		err = r.Broker.play()
	}
	fmt.Fprintln(os.Stderr, "the actor ended:", err)
	os.Exit(1)
}

func (r role) command() (*exec.Cmd, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	script, err := json.Marshal(r)
	cmd := exec.Command(self)
	cmd.Env = append(os.Environ(), actorVariable+"="+string(script))
	return cmd, err
}

// brokerRole is a NATS server, as a process so that it can be killed.
type brokerRole struct{ Config string }

func (r brokerRole) play() error {
	var options server.Options
	if err := options.ProcessConfigString(r.Config); err != nil {
		return err
	}
	broker, err := server.NewServer(&options)
	if err != nil {
		return err
	}
	broker.ConfigureLogger()
	broker.Start()
	broker.WaitForShutdown()
	return nil
}
