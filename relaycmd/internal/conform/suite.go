package conform

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/relaycmd/internal/config"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
)

// suite is one run of the command.
type suite struct {
	settings

	connector connect.Connector
	progress  io.Writer

	// prefix begins every scratch name and message ID.
	prefix   string
	storeURL string

	// variables pass the flags of the store's driver on to the relays.
	variables map[string]string

	// fileURL is set for a database that is a file, where each trial has its own. With one
	// writer at a time, trials that shared one would hold each other up.
	fileURL func(name string) string
}

var errInterrupted = errors.New("interrupted")

// run returns a report unless no rule could be tested.
func (s *suite) run(ctx context.Context) (result *report, err error) {
	s.prefix = "evtoutbox_conform_" + strings.ToLower(rand.Text()[:8]) + "_"
	name, removeScratch, err := s.prepare(ctx)
	if err != nil {
		return nil, err
	}
	defer func() {
		if cause := removeScratch(); cause != nil {
			err = joinLines(err, fmt.Errorf("could not remove the scratch names that begin with %s: %w", s.prefix, cause))
		}
	}()
	fmt.Fprintf(s.progress, "Testing on %s, under names that begin with %s\n", name, s.prefix)

	result = &report{Spec: SpecVersion, Store: name, subject: "relay"}
	test := s.testRelay
	if s.producer {
		result.subject, test = "producer", s.testProducer
	}
	if result.Rules, err = test(ctx); ctx.Err() != nil {
		return nil, errInterrupted
	} else if err != nil {
		return nil, err
	}
	return result, nil
}

// chosen reports whether the rule is to be tested.
func (s *suite) chosen(rule string) bool { return len(s.rules) == 0 || slices.Contains(s.rules, rule) }

func (s *suite) showOutput(f finding) {
	for _, line := range f.Output {
		fmt.Fprintf(s.progress, "    | %s\n", line)
	}
}

func (s *suite) testRelay(ctx context.Context) (findings []finding, err error) {
	chosen := slices.DeleteFunc(rules(), func(r rule) bool { return !s.chosen(r.name) })
	if first := s.judge(ctx, rule{name: "start", trial: start}); ctx.Err() != nil {
		return nil, errInterrupted
	} else if first.Verdict != passed {
		s.showOutput(first)
		if first.Verdict == failed {
			first.Detail += "; check that the command reads EVTOUTBOX_STORE, EVTOUTBOX_TABLE and EVTOUTBOX_TRANSPORT, and sends Outbox-Id"
		}
		return nil, fmt.Errorf("no rule was tested, since a first message was not delivered: %s", first.Detail)
	}

	var parts []rule
	for _, r := range chosen {
		parts = append(parts, r.parts()...)
	}
	// The outboxes are made first, since on MongoDB that holds up running relays' writes.
	// An error here comes again in the trial.
	s.sideBySide(parts, func(_ int, r rule) {
		if r.trial != nil {
			s.try(ctx, rule{name: r.name, trial: func(*trial) {}}, 1)
		}
	})
	found := make([]finding, len(parts))
	s.sideBySide(parts, func(i int, r rule) { found[i] = s.judge(ctx, r) })
	for _, r := range chosen {
		n := len(r.parts())
		findings, found = append(findings, combine(r.name, found[:n])), found[n:]
	}
	return findings, nil
}

func (s *suite) sideBySide(chosen []rule, work func(int, rule)) {
	var workers sync.WaitGroup
	room := make(chan struct{}, s.parallel)
	for _, slow := range []bool{true, false} {
		for i, r := range chosen {
			if r.slow == slow {
				room <- struct{}{}
				workers.Go(func() {
					defer func() { <-room }()
					work(i, r)
				})
			}
		}
	}
	workers.Wait()
}

// prepare makes sure of the database, and returns its name.
func (s *suite) prepare(ctx context.Context) (name string, removeScratch func() error, err error) {
	driver, req, err := s.connector.StoreRequest(s.store)
	if err != nil {
		return "", nil, err
	}
	s.storeURL, s.variables = req.URL.Raw, map[string]string{}
	for _, flag := range driver.Flags {
		// A secret is given as its text, since a relay under test need not read files.
		value := req.Flags[flag.Name]
		if flag.Kind == driverkit.File {
			value = s.store.Option(flag.Name).Value
		}
		s.variables[config.Variable(flag.Name)] = value
	}
	if driver.Syntax == driverkit.FilePath {
		dir, err := filepath.Abs(filepath.Dir(req.URL.Path))
		if err != nil {
			return "", nil, err
		}
		dir = filepath.Join(dir, s.prefix+"files")
		s.fileURL = func(name string) string { return req.URL.Scheme + ":" + filepath.Join(dir, name+".db") }
		return driver.Name, func() error { return os.RemoveAll(dir) }, os.Mkdir(dir, 0o700)
	}

	store, err := s.connector.OpenStore(s.store, connect.Create)
	if err != nil {
		return "", nil, err
	}
	// There is nothing to drop yet, so this shows that the run could clear away.
	if err := store.Drop(ctx, s.prefix); err != nil {
		store.Close()
		return "", nil, fmt.Errorf("reach %s: %w", store.Name, err)
	}
	return store.Name, func() error {
		defer store.Close()
		ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
		defer cancel()
		return store.Drop(ctx, s.prefix)
	}, nil
}

// judge runs a rule's trial, and again more slowly if a delay may have failed it.
func (s *suite) judge(ctx context.Context, r rule) finding {
	if r.trial == nil {
		return finding{Rule: r.name, Verdict: unchecked, Detail: r.shows}
	}
	began := time.Now()
	var end ending
	for _, slowness := range []int{1, 3, 9} {
		end = s.try(ctx, r, slowness)
		if end.verdict != failed || end.certain || end.stall == 0 && (slowness > 1 || !end.doubtful) {
			break
		}
		end.verdict, end.detail = inconclusive, fmt.Sprintf("%s; but the machine or the database stalled for %.1f s", end.detail, end.stall.Seconds())
	}
	if end.verdict == passed && r.partial {
		end.verdict = partial
	}
	return s.findingOf(r.name, end, began)
}

func (s *suite) findingOf(rule string, end ending, began time.Time) finding {
	found := finding{Rule: rule, Verdict: end.verdict, Detail: s.printable(end.detail), Seconds: time.Since(began).Round(time.Millisecond).Seconds()}
	if slices.Contains([]verdict{failed, inconclusive}, end.verdict) {
		for _, line := range end.output {
			found.Output = append(found.Output, s.printable(line))
		}
	}
	return found
}

// printable is for text that the command or a server had a hand in.
func (s *suite) printable(text string) string {
	return evtoutbox.CleanErrorText(s.connector.Secrets.Text(text))
}
