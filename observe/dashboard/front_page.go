package dashboard

import (
	"cmp"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/inspect"
	"github.com/evtoutbox/outbox/observe/internal/sample"
)

const (
	// An outbox in trouble takes up troubleRows of the rowsOnPage.
	rowsOnPage, troubleRows = 100, 5

	// firstAnswer is how long a store may take before its silence is a finding.
	firstAnswer = 3 * time.Second
)

// outboxRow is how one outbox stands, with its subscriptions.
type outboxRow struct {
	outboxLink

	flags string

	// Read says that the rest is known. Without it and without findings, the outbox waits for its turn.
	Read   bool
	ReadAt time.Time
	Total  evtoutbox.Counts
	Queues []subscriptionRow

	// Findings leaves out the notes, except for a pause, which is easily forgotten.
	Findings []inspect.Finding

	// Relays is -1 if the store cannot tell.
	Relays    int
	PerSecond float64
}

// Worst returns the first finding, or the zero value.
func (r outboxRow) Worst() inspect.Finding { return inspect.Diagnosis{Findings: r.Findings}.Worst() }

// In returns the page as one about the row's outbox.
func (r outboxRow) In(p page) page {
	p.Root, p.Flags = "./"+r.Address, r.flags
	return p
}

func (m *member) row() outboxRow {
	d := m.board
	row := outboxRow{outboxLink: linkTo(d.name), flags: d.flags, Relays: -1}
	// Until its turn is over, what is missing is no sign of trouble.
	unread := errors.Is(d.outbox.reading().Err, sample.ErrNotYet)
	undiagnosed := d.outbox.reading().Err == nil && errors.Is(current(d.diagnoses, d.cfg.SampleInterval).Err, sample.ErrNotYet)
	if (unread || undiagnosed) && (m.began.IsZero() || time.Since(m.began) < firstAnswer) {
		return row
	}
	diagnosis := d.diagnosis()
	row.Findings = slices.DeleteFunc(slices.Clone(diagnosis.Findings), func(f inspect.Finding) bool { return f.Level == inspect.Note && f.Cause != inspect.Paused })
	view, err := d.outbox.view(diagnosis)
	if err != nil || view.Stale != "" {
		return row
	}
	row.Read, row.ReadAt, row.Queues = true, view.ReadAt, view.Queues
	inspect.Add(&row.Total, view.Total)
	for _, queue := range view.Queues {
		inspect.Add(&row.Total, queue.Total)
	}
	if diagnosis.FleetUnknown == "" {
		row.Relays = len(diagnosis.Fleet.Live)
	}
	for _, relay := range d.outbox.relayRows(diagnosis.Fleet.Live) {
		row.PerSecond += relay.PerSecond
	}
	return row
}

// rows returns every outbox, worst first.
func (f *FrontPage) rows() []outboxRow {
	f.mu.Lock()
	members := make([]member, 0, len(f.members))
	for _, m := range f.members {
		members = append(members, *m)
	}
	f.mu.Unlock()
	rows := make([]outboxRow, len(members))
	for i := range members {
		rows[i] = members[i].row()
	}
	// Short waits change with every reading, and rows that jump cannot be read or clicked.
	steady := func(f inspect.Finding) inspect.Finding {
		return inspect.Finding{Level: f.Level, Cause: f.Cause, Oldest: f.Oldest.Truncate(time.Minute)}
	}
	slices.SortFunc(rows, func(a, b outboxRow) int {
		return cmp.Or(inspect.CompareFindings(steady(a.Worst()), steady(b.Worst())), compareNames(a.Name, b.Name))
	})
	return rows
}

// compareNames puts tenant_9 before tenant_10.
func compareNames(a, b string) int {
	const digits = "0123456789"
	return cmp.Or(cmp.Compare(strings.TrimRight(a, digits), strings.TrimRight(b, digits)), len(a)-len(b), cmp.Compare(a, b))
}

type frontView struct {
	verdict

	// These are of all the outboxes, whatever is sought.
	Count, Subscriptions, Unread int
	Total                        evtoutbox.Counts
	PerSecond                    float64
	OldestReading                time.Time
	Causes                       []causeCount

	// Find and Cause are what is sought, and Matches is the number that fit.
	Find    string
	Cause   inspect.Cause
	Matches int

	Troubled, Others []outboxRow
	Page, Pages      int
}

type causeCount struct {
	Cause inspect.Cause
	Level inspect.Level
	Count int
}

// Link is the address of a page of the outboxes that are sought, with that cause.
func (v frontView) Link(cause inspect.Cause, page int) string {
	query := url.Values{}
	for name, value := range map[string]string{"find": v.Find, "cause": string(cause)} {
		if value != "" {
			query.Set(name, value)
		}
	}
	if page > 1 {
		query.Set("page", strconv.Itoa(page))
	}
	return "./" + address("", query)
}

// Turn is the address of the page that is so many further on.
func (v frontView) Turn(pages int) string { return v.Link(v.Cause, v.Page+pages) }

func (f *FrontPage) page(w http.ResponseWriter, r *http.Request) error {
	maxWait := 300 * time.Millisecond
	if slices.ContainsFunc(f.rows(), outboxRow.isWaiting) {
		maxWait = 1500 * time.Millisecond
	}
	f.readDue(r.Context(), maxWait)

	rows, query := f.rows(), r.URL.Query()
	view := frontView{Find: strings.TrimSpace(query.Get("find")), Cause: inspect.Cause(query.Get("cause"))}
	view.sumUp(rows)
	wanted, _ := strconv.Atoi(query.Get("page"))
	view.turnTo(wanted, slices.DeleteFunc(rows, func(row outboxRow) bool { return !view.seeks(row) }))
	return f.site.render(w, r, page{Template: "front", Title: view.Headline, Live: true, Data: view})
}

func (r outboxRow) isWaiting() bool { return !r.Read && len(r.Findings) == 0 }

func (v *frontView) sumUp(rows []outboxRow) {
	troubled := 0
	for _, row := range rows {
		v.Count, v.Subscriptions, v.PerSecond = v.Count+1, v.Subscriptions+len(row.Queues), v.PerSecond+row.PerSecond
		inspect.Add(&v.Total, row.Total)
		if row.Read && (v.OldestReading.IsZero() || row.ReadAt.Before(v.OldestReading)) {
			v.OldestReading = row.ReadAt
		}
		if row.isWaiting() {
			v.Unread++
		} else if len(row.Findings) > 0 {
			troubled++
		}
		for i, f := range row.Findings {
			if slices.ContainsFunc(row.Findings[:i], func(earlier inspect.Finding) bool { return earlier.Cause == f.Cause }) {
				continue
			}
			at := slices.IndexFunc(v.Causes, func(c causeCount) bool { return c.Cause == f.Cause })
			if at < 0 {
				at, v.Causes = len(v.Causes), append(v.Causes, causeCount{Cause: f.Cause})
			}
			v.Causes[at].Count, v.Causes[at].Level = v.Causes[at].Count+1, max(v.Causes[at].Level, f.Level)
		}
	}
	switch {
	case troubled == 1:
		v.Level, v.Headline = rows[0].Worst().Level, rows[0].Name+": "+titleOf(rows[0].Worst().Cause)
	case troubled > 1:
		v.Level, v.Headline = rows[0].Worst().Level, number(troubled)+" of "+number(v.Count)+" outboxes need attention"
	case v.Unread > 0:
		v.Level, v.Headline = inspect.Note, "Reading the stores"
	case v.Count == 0:
		v.Level, v.Headline = inspect.Note, "No outbox has been found yet"
	default:
		v.Headline = "Nothing is stuck"
	}
}

func (v *frontView) seeks(row outboxRow) bool {
	named := finds(v.Find, row.Name) || slices.ContainsFunc(row.Queues, func(q subscriptionRow) bool { return finds(v.Find, q.Name) })
	return named && (v.Cause == "" || slices.ContainsFunc(row.Findings, func(f inspect.Finding) bool { return f.Cause == v.Cause }))
}

// turnTo fills in the wanted page of the rows, or the nearest that there is.
func (v *frontView) turnTo(wanted int, rows []outboxRow) {
	var pages [][]outboxRow
	room := 0
	for _, row := range rows {
		if room <= 0 {
			pages, room = append(pages, nil), rowsOnPage
		}
		if room--; len(row.Findings) > 0 {
			room -= troubleRows - 1
		}
		pages[len(pages)-1] = append(pages[len(pages)-1], row)
	}
	if v.Matches, v.Pages, v.Page = len(rows), len(pages), min(max(wanted, 1), len(pages)); v.Page == 0 {
		return
	}
	for _, row := range pages[v.Page-1] {
		if len(row.Findings) > 0 {
			v.Troubled = append(v.Troubled, row)
		} else {
			v.Others = append(v.Others, row)
		}
	}
}
