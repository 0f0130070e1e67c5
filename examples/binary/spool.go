package main

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// spool is a transport that saves each message as a file of JSON. The name comes from the
// message's ID, so a repeat replaces its first copy.
type spool struct{ dir, suffix string }

func newSpool(dir, suffix string) (*spool, error) {
	if strings.ContainsAny(suffix, `/\`) {
		return nil, evtoutbox.BadSetting("Suffix", "has a slash; use one such as .json")
	}
	return &spool{dir, suffix}, nil
}

// Check implements [evtoutbox.Checker].
func (s *spool) Check(context.Context) error {
	if _, err := os.ReadDir(s.dir); err != nil {
		return evtoutbox.BadSetup(err, "create the directory")
	}
	return nil
}

// Publish implements [evtoutbox.Transport].
func (s *spool) Publish(_ context.Context, msg evtoutbox.ClaimedMessage) error {
	content, err := json.Marshal(msg.Message)
	if err != nil {
		return evtoutbox.Permanent(err)
	}
	if err := s.save(fmt.Sprintf("%x%s", sha256.Sum256([]byte(msg.ID)), s.suffix), content); err != nil {
		return evtoutbox.Unavailable(err) // A full disk is not the message's fault.
	}
	return nil
}

// save returns once the whole file, and its name, would outlast a power cut.
func (s *spool) save(name string, content []byte) error {
	draft, err := os.CreateTemp(s.dir, ".draft")
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	_, err = draft.Write(content)
	if err := errors.Join(err, draft.Sync(), draft.Close()); err != nil {
		return err
	}
	if err := os.Rename(draft.Name(), filepath.Join(s.dir, name)); err != nil {
		return err
	}
	dir, err := os.Open(s.dir)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
