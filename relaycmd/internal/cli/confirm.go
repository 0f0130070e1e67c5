package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
)

// askToDelete returns nil only if a person at a terminal says yes.
func (a *app) askToDelete(ctx context.Context, s session, what string) error {
	if !a.process.StdinIsTerminal {
		return connect.Misuse("this would delete %s for good, and there is no terminal to ask on; add --yes", what)
	}
	if !a.agrees(ctx, fmt.Sprintf("Delete %s from %q in %s, for good?", what, s.Table, s.Name)) {
		return errors.New("nothing was deleted")
	}
	return nil
}

func (a *app) agrees(ctx context.Context, question string) bool {
	fmt.Fprintf(a.stderr, "%s [y/N] ", question)
	answer, err := interruptible(ctx, func() (string, error) { return bufio.NewReader(a.process.Stdin).ReadString('\n') })
	answer = strings.ToLower(strings.TrimSpace(answer))
	return err == nil && (answer == "y" || answer == "yes")
}
