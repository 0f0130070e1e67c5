package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/connect"
)

// statuses are in the order of a message's life.
var statuses = [...]evtoutbox.Status{
	evtoutbox.StatusScheduled, evtoutbox.StatusPending, evtoutbox.StatusProcessing,
	evtoutbox.StatusRetrying, evtoutbox.StatusPublished, evtoutbox.StatusAbandoned,
}

func (a *app) statusCommand() *cobra.Command {
	var (
		settings connect.StoreSettings
		asJSON   bool
	)
	cmd := &cobra.Command{
		Use:   "status --store URL",
		Short: "Count an outbox's messages by status",
		Args:  noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			store, err := a.connect.OpenStore(settings, connect.AsFound)
			if err != nil {
				return err
			}
			defer store.Close()
			counts, err := store.Outbox.Count(cmd.Context())
			if err != nil {
				return err
			}
			if asJSON {
				return writeCountsJSON(a.stdout, counts)
			}
			return writeCountsTable(a.stdout, counts)
		},
	}
	flags := flagsOf(cmd)
	addStoreFlags(flags, &settings)
	flags.BoolVar(&asJSON, "json", false, "print one JSON object")
	return cmd
}

func writeCountsJSON(w io.Writer, counts evtoutbox.Counts) error {
	object := map[string]any{"oldest_undelivered_seconds": float64(counts.OldestUndelivered.Milliseconds()) / 1000}
	for _, status := range statuses {
		object[string(status)] = counts.ByStatus[status]
	}
	return json.NewEncoder(w).Encode(object)
}

func writeCountsTable(w io.Writer, counts evtoutbox.Counts) error {
	var table strings.Builder
	for _, status := range statuses {
		fmt.Fprintf(&table, "%-18s %10d\n", status, counts.ByStatus[status])
	}
	oldest := "none"
	if age := counts.OldestUndelivered; age >= time.Second {
		oldest = age.Round(time.Second).String()
	} else if age > 0 {
		oldest = "<1s"
	}
	_, err := fmt.Fprintf(w, "%s\n%-18s %10s\n", &table, "oldest undelivered", oldest)
	return err
}
