package driver

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/transports/natsjs/internal/subject"
)

// listTimeout is short because the server does not answer a user who may not list streams.
const listTimeout = 2 * time.Second

// verifyPrefix returns a check that some stream takes subjects with the prefix. The check
// passes if the streams cannot be listed.
func verifyPrefix(js jetstream.JetStream, prefix string) func(context.Context) error {
	return func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, listTimeout)
		defer cancel()
		list, found := js.ListStreams(ctx), false
		for info := range list.Info() {
			found = found || subject.Reaches(prefix, info.Config.Subjects)
		}
		switch complete := list.Err() == nil; {
		case found || !complete:
			return nil
		case prefix == "":
			return errors.New("this account has no stream, so messages will wait; create one whose subjects cover the topics")
		}
		return fmt.Errorf("%w: no stream of this account takes a subject that begins with %.255q; correct the prefix, or create a stream for it", evtoutbox.ErrSetup, prefix)
	}
}
