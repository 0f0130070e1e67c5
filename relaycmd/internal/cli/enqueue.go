package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
	"github.com/evtoutbox/outbox/relaycmd/internal/display"
)

// These are the default of --max-message-bytes, and the most that it can be.
const usualLimit, largestMessage = 960 << 10, 8 << 20

// enqueueing is one run of the command.
type enqueueing struct {
	*app

	flags                              *pflag.FlagSet
	message                            evtoutbox.Message
	headers                            []string
	payload, payloadFile, deliverAfter string
	limits                             evtoutbox.EnqueueConfig
	dryRun, asJSON                     bool
}

func (a *app) enqueueCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "enqueue --store URL [--topic TOPIC --payload TEXT]",
		Short: "Add a message from flags, or many from standard input",
		Args:  noArguments,
	}
	e := &enqueueing{app: a, flags: a.storeFlagsOf(cmd)}
	e.flags.StringVar(&e.message.Topic, "topic", "", "the message's `TOPIC`")
	e.flags.StringVar(&e.payload, "payload", "", "the message's body, as `TEXT`")
	e.flags.StringVar(&e.payloadFile, "payload-file", "", "read the body from this `FILE`, byte for byte; - is standard input")
	e.flags.StringVar(&e.message.Key, "key", "", "the ordering `KEY`; messages with the same key are delivered in order")
	e.flags.StringVar(&e.message.ID, "id", "", "the message's `ID`, which makes the command safe to repeat (default: a new UUID)")
	e.flags.StringArrayVar(&e.headers, "header", nil, "a header, as `NAME=VALUE`; repeat it for more")
	e.flags.IntVar(&e.message.Priority, "priority", 0, "messages with a higher priority go first")
	e.flags.StringVar(&e.deliverAfter, "deliver-after", "", "deliver no earlier than this `TIME`: 2026-01-05T09:30:00Z, or 90m from now")
	e.flags.IntVar(&e.limits.MaxMessageBytes, "max-message-bytes", 0, "the largest message to accept, up to 8 MiB (default: 960 KiB)")
	e.flags.BoolVar(&e.dryRun, "dry-run", false, "check the input, and connect to nothing")
	e.flags.BoolVar(&e.asJSON, "json", false, "print a line of JSON for each message")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return e.run(cmd) }
	return cmd
}

func (e *enqueueing) run(cmd *cobra.Command) error {
	if err := e.limits.Validate(); err != nil {
		return connect.Origin{}.Blame(err, connect.Fields{"MaxMessageBytes": "max-message-bytes"})
	}
	target, err := e.target(cmd)
	if err != nil {
		return err
	}
	var store *connect.Store
	if !e.dryRun {
		target.Store.MaxMessageBytes = e.limits.MaxMessageBytes
		if store, err = e.connect.OpenStore(target.Store, connect.AsFound); err != nil {
			return err
		}
		defer store.Close()
	}
	ctx := cmd.Context()
	in, err := interruptible(ctx, func() (input, error) { return e.read(ctx) })
	switch {
	case err != nil:
		return fmt.Errorf("%w; nothing was enqueued", err)
	case e.dryRun:
		_, err = fmt.Fprintf(e.stderr, "Would enqueue %s.\n", display.Count(len(in.messages), "message"))
		return err
	}
	if err := store.CheckForProducer(ctx); err != nil {
		return err
	}
	receipts, err := store.Enqueue(ctx, in.messages)
	if conflict, ok := errors.AsType[*connect.ConflictError](err); ok && in.lines != nil {
		return fmt.Errorf("line %d: %w", in.lines[conflict.Index], err)
	} else if err != nil {
		return err
	}
	return e.writeReceipts(receipts)
}

func (e *enqueueing) read(ctx context.Context) (input, error) {
	if e.flags.Changed("topic") {
		msg, err := e.fromFlags(ctx)
		return input{messages: []evtoutbox.Message{msg}}, err
	}
	for _, name := range []string{"payload", "payload-file", "key", "id", "header", "priority", "deliver-after"} {
		if e.flags.Changed(name) {
			return input{}, connect.Misuse("--%s needs --topic; without it, each line of standard input is a whole message", name)
		}
	}
	if e.process.StdinIsTerminal {
		return input{}, connect.Misuse("give --topic and --payload, or pipe in JSON Lines")
	}
	return readLines(e.process.Stdin, func(msg evtoutbox.Message) (evtoutbox.Message, error) { return e.prepare(ctx, msg) })
}

func (e *enqueueing) prepare(ctx context.Context, msg evtoutbox.Message) (evtoutbox.Message, error) {
	prepared, err := e.limits.Prepare(ctx, []evtoutbox.Message{msg})
	if err == nil {
		return prepared[0], nil
	}
	// If the message is valid under the highest limit, only its size was wrong.
	if prepared, other := (evtoutbox.EnqueueConfig{MaxMessageBytes: largestMessage}).Prepare(ctx, []evtoutbox.Message{msg}); other == nil {
		err = fmt.Errorf("%w: it has %d bytes, and the limit is %d; send less, or raise --max-message-bytes",
			evtoutbox.ErrInvalidMessage, prepared[0].Size(), cmp.Or(e.limits.MaxMessageBytes, usualLimit))
	}
	return msg, err
}

func (e *enqueueing) fromFlags(ctx context.Context) (msg evtoutbox.Message, err error) {
	msg = e.message
	msg.Payload, msg.Headers = []byte(e.payload), map[string]string{}
	if e.flags.Changed("payload") == e.flags.Changed("payload-file") {
		return msg, connect.Misuse("give one of --payload, which may be empty, and --payload-file")
	}
	for _, header := range e.headers {
		// Neither = nor : can be in a header's name. The colon is curl's form.
		at := strings.IndexAny(header, "=:")
		if at < 0 {
			return msg, connect.Misuse("--header must be NAME=VALUE")
		}
		if _, repeated := msg.Headers[header[:at]]; repeated {
			return msg, connect.Misuse("--header gives %.64q twice; a header has one value", header[:at])
		}
		msg.Headers[header[:at]] = strings.TrimLeft(header[at+1:], " ")
	}
	if msg.DeliverAfter, err = parseTime("--deliver-after", e.deliverAfter, future); err != nil {
		return msg, err
	}
	if e.flags.Changed("payload-file") {
		if msg.Payload, err = e.readPayload(); err != nil {
			return msg, fmt.Errorf("--payload-file: %w", err)
		}
	}
	if msg, err = e.prepare(ctx, msg); err != nil {
		return msg, connect.Misuse("%v", err)
	}
	return msg, nil
}

func (e *enqueueing) readPayload() ([]byte, error) {
	source := e.process.Stdin
	if e.payloadFile != "-" {
		file, err := os.Open(e.payloadFile)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		source = file
	}
	payload, err := io.ReadAll(io.LimitReader(source, largestMessage+1))
	if len(payload) > largestMessage {
		return nil, errors.New("it is over 8 MiB, which no outbox takes; store the data elsewhere and send a reference")
	}
	return payload, err
}

func (e *enqueueing) writeReceipts(receipts []evtoutbox.Receipt) error {
	out, duplicates := bufio.NewWriter(e.stdout), 0
	for _, receipt := range receipts {
		if e.asJSON {
			_ = display.WriteJSON(out, object{"id": receipt.ID, "duplicate": receipt.Duplicate}) // Flush reports it.
		} else {
			fmt.Fprintln(out, display.Text(receipt.ID))
		}
		if receipt.Duplicate {
			duplicates++
		}
	}
	if duplicates > 0 {
		fmt.Fprintf(e.stderr, "Enqueued %s, and skipped %s already stored.\n", display.Count(len(receipts)-duplicates, "message"), display.Count(duplicates, "ID"))
	} else if len(receipts) == 0 {
		fmt.Fprintln(e.stderr, "Standard input has no message.")
	}
	if err := out.Flush(); err != nil {
		return fmt.Errorf("the messages were enqueued, but their IDs could not be printed: %w", err)
	}
	return nil
}
