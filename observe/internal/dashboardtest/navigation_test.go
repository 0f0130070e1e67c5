package dashboardtest

import (
	"fmt"
	"html"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/observe/dashboard"
)

var namedInput = regexp.MustCompile(`<input (?:type="hidden" )?name="([^"]*)" value="([^"]*)"`)

// fields are what a browser sends for the page's form, if nobody changes it.
func fields(markup string) url.Values {
	values := url.Values{}
	for _, field := range namedInput.FindAllStringSubmatch(markup, -1) {
		values.Set(field[1], html.UnescapeString(field[2]))
	}
	return values
}

func TestAGroupsListHasItsMessagesThoughOlderOnesContainItsError(t *testing.T) {
	for _, text := range []string{"timeout", strings.Repeat("é", 300)} {
		s := newSite(t, dashboard.Config{Actions: true})
		for i := range 60 {
			s.abandon(text+" again", order(fmt.Sprint("older-", i)))
		}
		s.abandon(text, order("wanted"))
		list := s.get(target(t, after(s.get("failures"), "abandoned-"+evtoutbox.ErrorDigest(text)), "messages?error"))
		search := fields(list)
		search.Set("status", "abandoned")
		for _, page := range []string{list, s.get("messages?" + search.Encode())} {
			assert.Contains(t, page, "id=wanted")
			assert.NotContains(t, page, "id=older")
			assert.Contains(t, s.read(target(t, page, "confirm?action=discard")), "Discard 1 message?")
		}
		assert.Contains(t, s.get(target(t, list, "messages?error")), "id=older", "a wider search is asked for")
	}
}

func TestSignInReturnsToAConfirmation(t *testing.T) {
	s := newSite(t, dashboard.Config{Token: token, Actions: true})
	form := s.do(request(http.MethodGet, discardAbandoned+"&topic=orders", nil)).Body.String()
	assert.NotContains(t, form, "nothing was changed")
	assert.Equal(t, "./"+discardAbandoned+"&topic=orders", s.do(signInRequest(token, fields(form).Get("next"))).Header().Get("Location"))
}

func TestAChangeAfterTheSessionHasEndedIsReportedAndOfferedAgain(t *testing.T) {
	s := newSite(t, dashboard.Config{Token: token, Actions: true})
	s.abandon("broken", order("m1"))
	for change, again := range map[string]string{
		"repair?action=discard&status=abandoned&limit=1&digest=d&at=1": discardAbandoned,
		retryOne: "message?id=m1", "pause?topic=orders": "topics?topic=orders", "resume?topic=pattern:a*": "topics?topic=a%2A",
	} {
		form := s.post(change).Body.String()
		assert.Contains(t, form, "Your session had ended, so nothing was changed")
		assert.Equal(t, "./"+again, s.do(signInRequest(token, fields(form).Get("next"))).Header().Get("Location"))
	}
	assert.Equal(t, evtoutbox.StatusAbandoned, s.statuses("m1")["m1"])
}

func TestAScheduledMessageHasItsDueTimeAndCanBeCancelled(t *testing.T) {
	s := newSite(t, dashboard.Config{Actions: true})
	due := time.Now().Add(49*time.Hour + 30*time.Minute)
	for _, id := range []string{"a", "b", "c"} {
		s.enqueue(evtoutbox.Message{ID: id, Topic: "mail", DeliverAfter: due})
	}
	assert.Contains(t, s.read("messages?status=scheduled"), "Due in 2 d 1 h "+due.UTC().Format(time.DateTime))
	assert.Contains(t, s.click(t, s.get(target(t, s.get("message?id=a"), "confirm?action=cancel"))), "Cancelled 1 message.")
	assert.Contains(t, s.click(t, s.get(target(t, s.get("messages?status=scheduled"), "confirm?action=cancel"))), "Cancelled 2 messages.")
}

func TestGoBackLeadsToWhereTheViewerCameFrom(t *testing.T) {
	s := newSite(t, dashboard.Config{Actions: true})
	s.abandon("broken", order("m1"))
	back := func(confirmation string) string {
		found := regexp.MustCompile(`id="back" href="([^"]*)"`).FindStringSubmatch(s.get(confirmation))
		require.NotNil(t, found)
		return html.UnescapeString(found[1])
	}
	for _, page := range []string{"", "failures", "message?id=m1", "messages?status=abandoned&topic=orders"} {
		assert.Equal(t, "./"+page, back(target(t, s.get(page), "confirm?action=discard")))
	}
	assert.Equal(t, "./messages?status=abandoned", back(discardAbandoned))
	assert.Equal(t, "./", back(discardAbandoned+"&from=//other.example/"))
}

func TestNoticesSpeakOnlyOfWhatApplies(t *testing.T) {
	s := newSite(t, dashboard.Config{Actions: true})
	for _, page := range []string{retryAbandoned, "messages?status=abandoned", "messages?status=scheduled", "messages?error=x"} {
		assert.NotRegexp(t, "retention|inbox|delivered", s.read(page), page)
	}
	assert.Contains(t, s.read("messages?id=m1"), "One that has been delivered may no longer be stored")
	assert.NotContains(t, s.do(request(http.MethodGet, "message?id=m1", nil)).Body.String(), "retention")
}
