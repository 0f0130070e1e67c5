package dashboard

import (
	"cmp"
	"net/http"
	"slices"
	"strings"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/inspect"
)

// maxTopicRows is the most on the page of topics. A search finds the rest.
const maxTopicRows = 200

// topicRow is a topic, or a paused pattern with the sum of its topics.
type topicRow struct {
	evtoutbox.Counts

	Selection selection

	// Paused is its entry among the paused topics, and PausedBy a pattern that pauses it too.
	Paused, PausedBy string
}

// TopicRows returns the topics that have messages or are paused, those in trouble first.
func (v storeView) TopicRows() []topicRow { return v.topicRows(nil) }

func (v storeView) topicRows(also []string) (rows []topicRow) {
	counts := map[string]evtoutbox.Counts{}
	for _, name := range also {
		counts[name] = evtoutbox.Counts{}
	}
	for _, entry := range v.Paused {
		pattern, isPattern := evtoutbox.PausedPattern(entry)
		if !isPattern {
			counts[entry] = evtoutbox.Counts{}
			continue
		}
		row := topicRow{Selection: selection{Topic: pattern}, Paused: entry}
		for _, topic := range v.Topics {
			if (evtoutbox.TopicPattern{Pattern: pattern}).Matches(topic.Value) {
				inspect.Add(&row.Counts, topic.Counts)
			}
		}
		rows = append(rows, row)
	}
	for _, topic := range v.Topics {
		counts[topic.Value] = topic.Counts
	}
	for name, own := range counts {
		row := topicRow{Counts: own, Selection: selectTopic(name)}
		for _, entry := range evtoutbox.PausedBy(v.Paused, name) {
			if entry == name {
				row.Paused = entry
			} else {
				row.PausedBy, _ = evtoutbox.PausedPattern(entry)
			}
		}
		rows = append(rows, row)
	}
	// Counts change with every reading, and rows that jump cannot be read or clicked.
	calm := func(row topicRow) int {
		if row.ByStatus[evtoutbox.StatusAbandoned] > 0 || row.OldestUndelivered >= lateAfter || row.Paused != "" {
			return 0
		}
		return 1
	}
	slices.SortStableFunc(rows, func(a, b topicRow) int {
		return cmp.Or(calm(a)-calm(b), cmp.Compare(a.Selection.Topic, b.Selection.Topic))
	})
	return rows
}

type topicsView struct {
	Rows []topicRow

	// Sought is the topic or pattern that was searched for. It can be paused whether or not it has a row.
	Sought topicRow
	Hint   string
}

func (t *table) topicsPage(w http.ResponseWriter, r *http.Request) error {
	store, err := t.viewStore(r.Context())
	if err != nil {
		return err
	}
	picked := selectionOf(r.URL.Query())
	sought := selection{Topic: picked.Topic, Literal: picked.Literal}
	view := topicsView{Rows: store.topicRows(t.activity.recentTopics()), Sought: topicRow{Selection: sought}}
	view.Rows = slices.DeleteFunc(view.Rows, func(row topicRow) bool {
		if row.Selection.Topic == sought.Topic && row.Selection.IsPattern() == sought.IsPattern() {
			view.Sought = row
		}
		return !finds(sought.Topic, row.Selection.Topic)
	})
	if len(view.Rows) == 0 {
		view.Hint = inspect.WildcardHint(sought.Topic)
	}
	return t.render(w, r, page{Template: "topics", Title: "Topics and keys", Live: true, Store: &store, Data: view})
}

// finds reports whether a name matches what was typed: a pattern if that has a *, and otherwise any part.
func finds(typed, name string) bool {
	if strings.Contains(typed, "*") {
		return evtoutbox.TopicPattern{Pattern: typed}.Matches(name)
	}
	return strings.Contains(strings.ToLower(name), strings.ToLower(typed))
}

func (t *table) pause(w http.ResponseWriter, r *http.Request) error {
	pause := t.admin.Pause
	if selectionOf(r.URL.Query()).IsPattern() {
		pause = t.admin.PausePattern
	}
	return t.showTopicsAfter(w, pause(r.Context(), r.URL.Query().Get("topic")))
}

func (t *table) resume(w http.ResponseWriter, r *http.Request) error {
	return t.showTopicsAfter(w, t.admin.Resume(r.Context(), r.URL.Query().Get("topic")))
}

func (t *table) showTopicsAfter(w http.ResponseWriter, err error) error {
	if t.expire(); err == nil {
		redirect(w, "topics")
	}
	return err
}
