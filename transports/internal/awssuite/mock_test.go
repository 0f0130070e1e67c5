package awssuite

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/evtoutbox/outbox/internal/testkit/awstest"
)

// A mock speaks enough of a service's protocol to fail in the ways that the emulator cannot.
type mock struct {
	config                 aws.Config
	service, addr, address string

	latency  atomic.Int64
	requests atomic.Int64
	refusal  atomic.Pointer[refusal]
}

type refusal struct {
	status        int
	code, message string
}

// An entry whose body is "Sender CODE" or "Receiver CODE" fails so, and "omitted" gets no answer.
type entry struct {
	ID          string `json:"Id"`
	MessageBody string `json:",omitempty"`
	Code        string `json:",omitempty"`
	SenderFault bool   `json:",omitempty"`
}

func newMock(t testing.TB, service string) *mock {
	m := &mock{service: service, address: "arn:aws:sns:eu-west-1:123456789012:orders.fifo"}
	server := httptest.NewServer(m)
	t.Cleanup(server.Close)
	if m.config, m.addr = awstest.Config(server.URL), server.Listener.Addr().String(); service == "sqs" {
		m.address = server.URL + "/123456789012/orders.fifo"
	}
	return m
}

func (m *mock) refuse(status int, code, message string) {
	m.refusal.Store(&refusal{status, code, message})
}

func (m *mock) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	m.requests.Add(1)
	time.Sleep(time.Duration(m.latency.Load()))
	if refusal := m.refusal.Load(); refusal != nil {
		w.WriteHeader(refusal.status)
		if m.service == "sqs" {
			_, _ = fmt.Fprintf(w, `{"__type": "com.amazonaws.sqs#%s", "message": %q}`, refusal.code, refusal.message)
		} else {
			_, _ = fmt.Fprintf(w, "<ErrorResponse><Error><Code>%s</Code><Message>%s</Message></Error></ErrorResponse>", refusal.code, refusal.message)
		}
		return
	}
	var request struct{ Entries []entry }
	if m.service == "sqs" {
		_ = json.NewDecoder(r.Body).Decode(&request)
	}
	for i := 1; m.service == "sns"; i++ {
		member := fmt.Sprintf("PublishBatchRequestEntries.member.%d.", i)
		if r.FormValue(member+"Id") == "" {
			break
		}
		request.Entries = append(request.Entries, entry{ID: r.FormValue(member + "Id"), MessageBody: r.FormValue(member + "Message")})
	}

	reply := map[string][]entry{}
	for _, e := range request.Entries {
		switch fault, code, _ := strings.Cut(e.MessageBody, " "); fault {
		case "omitted":
		case "Sender", "Receiver":
			reply["Failed"] = append(reply["Failed"], entry{ID: e.ID, Code: code, SenderFault: fault == "Sender"})
		default:
			reply["Successful"] = append(reply["Successful"], entry{ID: e.ID})
		}
	}
	if m.service == "sqs" {
		_ = json.NewEncoder(w).Encode(reply)
		return
	}
	var lists strings.Builder
	for list, entries := range reply {
		_, _ = fmt.Fprintf(&lists, "<%s>", list)
		for _, e := range entries {
			_, _ = fmt.Fprintf(&lists, "<member><Id>%s</Id><Code>%s</Code><SenderFault>%t</SenderFault></member>", e.ID, e.Code, e.SenderFault)
		}
		_, _ = fmt.Fprintf(&lists, "</%s>", list)
	}
	_, _ = fmt.Fprintf(w, "<%[1]sResponse><%[1]sResult>%[2]s</%[1]sResult></%[1]sResponse>", cmp.Or(r.FormValue("Action"), "Probe"), &lists)
}
