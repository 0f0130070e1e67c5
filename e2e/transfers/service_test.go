//go:build unix

package transfers

import (
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit"
)

// service is one of the example's programs, and an operator's view of its tables.
type service struct {
	t             *testing.T
	name          string
	env           []string
	logPath       string
	outbox, inbox *evtoutbox.Admin
	process       *testkit.Process

	kills, busyKills, poisoned int
}

func newService(t *testing.T, name string, outbox, inbox evtoutbox.Store, env ...string) *service {
	admin := func(store evtoutbox.Store) *evtoutbox.Admin {
		admin, err := evtoutbox.NewAdmin(store, evtoutbox.AdminConfig{Logger: slog.New(slog.DiscardHandler)})
		require.NoError(t, err)
		return admin
	}
	s := &service{t: t, name: name, env: env, logPath: filepath.Join(t.TempDir(), name+".log"), outbox: admin(outbox), inbox: admin(inbox)}
	t.Cleanup(func() {
		if log := s.log(); t.Failed() {
			t.Logf("the end of the log of %s:\n%s", name, log[max(len(log)-8000, 0):])
		}
	})
	return s
}

func (s *service) start() {
	log, err := os.OpenFile(s.logPath, os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	require.NoError(s.t, err)
	defer log.Close()
	cmd := exec.CommandContext(s.t.Context(), testkit.BuildBinary(s.t, "github.com/evtoutbox/outbox/examples/transfers/"+s.name))
	cmd.Env, cmd.Stdout, cmd.Stderr = s.env, log, log
	s.process = testkit.Start(s.t, cmd)
}

func (s *service) log() []byte {
	log, _ := os.ReadFile(s.logPath)
	return log
}

var announcement = regexp.MustCompile(`POST to (\S+)\n`)

// url is where the latest process to say so listens, or empty.
func (s *service) url() string {
	if found := announcement.FindAllSubmatch(s.log(), -1); len(found) > 0 {
		return string(found[len(found)-1][1])
	}
	return ""
}

func (s *service) requireRunning() {
	select {
	case <-s.process.Exited():
		s.t.Fatalf("%s ended by itself: %v", s.name, s.process.Wait())
	default:
	}
}

// killAndRestart uses SIGKILL.
func (s *service) killAndRestart() {
	s.requireRunning()
	s.process.Kill()
	s.kills++
	if s.hasClaims() {
		s.busyKills++
	}
	s.start()
}

func (s *service) count(box *evtoutbox.Admin, statuses ...evtoutbox.Status) (total int) {
	groups, err := box.Summarize(s.t.Context(), evtoutbox.SummarizeRequest{Filter: evtoutbox.Filter{Statuses: statuses}})
	require.NoError(s.t, err)
	for _, group := range groups {
		for _, count := range group.ByStatus {
			total += count
		}
	}
	return total
}

func (s *service) hasClaims() bool {
	return s.count(s.outbox, evtoutbox.StatusProcessing)+s.count(s.inbox, evtoutbox.StatusProcessing) > 0
}

func (s *service) processed() int { return s.count(s.inbox, evtoutbox.StatusPublished) }

// retryPoison reports and retries what kills have had abandoned. Nothing else may be.
func (s *service) retryPoison() {
	abandoned := evtoutbox.Filter{Statuses: []evtoutbox.Status{evtoutbox.StatusAbandoned}}
	for kind, box := range map[string]*evtoutbox.Admin{"outbox": s.outbox, "inbox": s.inbox} {
		page, err := box.List(s.t.Context(), evtoutbox.ListRequest{Filter: abandoned})
		require.NoError(s.t, err)
		for _, record := range page.Records {
			require.Equal(s.t, evtoutbox.ReasonPoison, record.Reason, record.LastError)
			s.t.Logf("retrying %s, poison in the %s of %s: %s", record.ID, kind, s.name, record.LastError)
			retried, err := box.Repair(s.t.Context(), evtoutbox.RepairRequest{Action: evtoutbox.ActionRetry, Filter: evtoutbox.Filter{IDs: []string{record.ID}}})
			require.NoError(s.t, err)
			s.poisoned += retried
		}
	}
}
