package storekit

import (
	"crypto/sha256"
	"fmt"
	"strings"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// QueueName returns the name of a subscription's table, such as "outbox_to_partner". A name that
// is longer than maxBytes is cut short and given a hash as its suffix. A subscription with an
// underscore also gets the hash. It fails if the subscription's name is invalid.
func QueueName(outbox, subscription string, maxBytes int) (string, error) {
	if err := (evtoutbox.Subscription{Name: subscription, Topic: "*"}).Validate(); err != nil {
		return "", err
	}
	// A subscription named "partner_claims" must not get a table that belongs to "partner".
	name := outbox + "_to_" + subscription
	if len(name) <= maxBytes && !strings.Contains(subscription, "_") {
		return name, nil
	}
	hash := fmt.Sprintf("_%.4x", sha256.Sum256([]byte(outbox+"\x00"+subscription)))
	return strings.ToValidUTF8(name[:min(len(name), maxBytes-len(hash))], "") + hash, nil
}

// ErrSubscribed is the error that Claim returns while the outbox has subscriptions.
var ErrSubscribed = fmt.Errorf("%w: this outbox has subscriptions, and this relay has none; give it those that `evtoutbox status` lists", evtoutbox.ErrSetup)
