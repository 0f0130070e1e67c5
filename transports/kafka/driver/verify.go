package driver

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// verifyPrefix returns a check that some topic has the prefix. The relay creates none.
func verifyPrefix(client *kgo.Client, prefix string) func(context.Context) error {
	if prefix == "" {
		return nil
	}
	return func(ctx context.Context) error {
		cluster, err := kmsg.NewPtrMetadataRequest().RequestWith(ctx, client)
		if err != nil {
			return fmt.Errorf("its topics could not be listed: %w", err)
		}
		if slices.ContainsFunc(cluster.Topics, func(t kmsg.MetadataResponseTopic) bool {
			return t.Topic != nil && strings.HasPrefix(*t.Topic, prefix)
		}) {
			return nil
		}
		return fmt.Errorf("%w: no topic that this user may see begins with %.255q; correct the prefix, or create the topics", evtoutbox.ErrSetup, prefix)
	}
}
