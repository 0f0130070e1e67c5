//go:build unix

package oncall

import (
	"errors"
	"fmt"
	"html"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit"
)

// incident is a fault that an operator has looked into.
type incident struct {
	*site

	page string

	// report is what status printed, and remedies the commands in it.
	report   string
	remedies []string
}

var (
	causeInStatus   = regexp.MustCompile(`(?m)^(?:CRITICAL|WARNING) ([a-z-]+): `)
	commandInStatus = regexp.MustCompile(`(?m)^    (evtoutbox .*)$`)
	causeOnPage     = regexp.MustCompile(`data-cause="([a-z-]+)"`)
	tag             = regexp.MustCompile(`<[^>]*>`)
)

func captures(pattern *regexp.Regexp, text string) (found []string) {
	for _, match := range pattern.FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

func causesIn(pattern *regexp.Regexp, text string) string {
	return strings.Join(slices.Compact(captures(pattern, text)), " ")
}

// diagnose is called once the fault is in place. Within a minute, status must name this cause and no
// other, in words that match. The dashboard must say the same within that minute, and give the same
// remedies. If status needed most of the minute, the dashboard still gets time for two more readings.
func (s *site) diagnose(cause, words string) *incident {
	s.t.Helper()
	began, address, says := time.Now(), testkit.FreeAddr(s.t), regexp.MustCompile(words)
	s.start("evtoutbox dashboard --config relay.yaml --listen " + address)
	i := &incident{site: s, page: "http://" + address + "/"}
	s.await(time.Minute, func() error {
		i.report = s.must(`evtoutbox status --config "$PWD/relay.yaml"`) // The dashboard gives the whole path.
		if causesIn(causeInStatus, i.report) != cause || !says.MatchString(i.report) {
			return fmt.Errorf("status does not say %s, %s:\n%.3000s", cause, words, i.report)
		}
		return nil
	})
	i.remedies = captures(commandInStatus, i.report)
	require.NotEmpty(s.t, i.remedies)
	s.await(max(time.Minute-time.Since(began), 20*time.Second), func() error {
		causes, text, err := i.firstPage()
		lacks := func(remedy string) bool { return !strings.Contains(text, remedy) }
		if err == nil && (causes != cause || !says.MatchString(text) || slices.ContainsFunc(i.remedies, lacks)) {
			err = fmt.Errorf("the dashboard has the causes %q, and does not say %s, %s, %q:\n%.3000s", causes, cause, words, i.remedies, text)
		}
		return err
	})
	s.t.Logf("found after %v:\n%.1500s", time.Since(began).Round(time.Second), i.report[causeInStatus.FindStringIndex(i.report)[0]:])
	return i
}

func (i *incident) firstPage() (causes, text string, _ error) {
	req, err := http.NewRequestWithContext(i.t.Context(), http.MethodGet, i.page, http.NoBody)
	require.NoError(i.t, err)
	reply, err := http.DefaultClient.Do(req)
	if err != nil {
		return "", "", err
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	text = strings.Join(strings.Fields(html.UnescapeString(tag.ReplaceAllString(string(body), ""))), " ")
	return causesIn(causeOnPage, string(body)), text, errors.Join(err, equal("the page's status", http.StatusOK, reply.StatusCode))
}

// paste runs the remedies as they stand, in their order, and requires those commands among them.
// It passes over a discard, which is offered in place of a retry.
func (i *incident) paste(commands ...string) {
	i.t.Helper()
	var pasted []string
	for _, line := range i.remedies {
		command := strings.Fields(line)[1]
		switch command {
		case "discard":
			continue
		case "relay":
			i.start(line)
		case "status", "check": // These confirm, which may take a while to be true.
			i.await(patience, func() error {
				_, err := i.try(line)
				return err
			})
		default:
			i.must(line)
		}
		pasted = append(pasted, command)
	}
	require.Equal(i.t, commands, pasted)
}

// isOver waits until nothing is undelivered, and neither status nor the dashboard finds anything.
func (i *incident) isOver() {
	i.t.Helper()
	i.await(patience, func() error {
		report, err := i.try("evtoutbox status --config relay.yaml --max-age 0s --max-abandoned 0 --min-relays 1")
		if err = errors.Join(err, equal("the causes in status", "", causesIn(causeInStatus, report))); err != nil {
			return err
		}
		causes, _, err := i.firstPage()
		return errors.Join(err, equal("the causes on the dashboard", "", causes))
	})
}
