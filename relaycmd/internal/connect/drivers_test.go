package connect_test

import (
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/redact"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
	"github.com/evtoutbox/outbox/relaycmd/internal/drivertest"
)

func TestADriverThatRecognizesAURLGoesBeforeTheOneWithItsScheme(t *testing.T) {
	special := drivertest.Memory()
	special.Name, special.Schemes = "special", []string{"special"}
	special.Recognizes = func(url string) bool { return strings.HasSuffix(url, ".special") }
	connector := connect.Connector{Drivers: connect.NewDrivers(io.Discard, drivertest.Memory(), special), Secrets: new(redact.Filter)}
	for url, want := range map[string]string{"memory://a.special": "special", "memory://a": "memory"} {
		driver, _, err := connector.StoreRequest(connect.StoreSettings{Address: connect.Address{URL: connect.Secret{Value: url}}})
		require.NoError(t, err)
		assert.Equal(t, want, driver.Name)
	}
}
