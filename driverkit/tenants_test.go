package driverkit_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/driverkit"
)

func TestAClientIsSharedByKeyAndTypeUntilItsLastUserGoes(t *testing.T) {
	var (
		clients        driverkit.Clients
		opened, closed int
	)
	share := func(key string) (int, func()) {
		client, release, err := driverkit.Share(&clients, key, func() (int, func(), error) {
			opened++
			return opened, func() { closed++ }, nil
		})
		require.NoError(t, err)
		return client, release
	}
	first, releaseFirst := share("a")
	second, releaseSecond := share("a")
	other, _ := share("b")
	assert.Equal(t, []int{1, 1, 2}, []int{first, second, other})

	text, _, err := driverkit.Share(&clients, "a", func() (string, func(), error) { return "another driver's", func() {}, nil })
	require.NoError(t, err)
	assert.Equal(t, "another driver's", text)

	releaseFirst()
	releaseFirst()
	assert.Zero(t, closed)
	releaseSecond()
	assert.Equal(t, 1, closed)
	again, _ := share("a")
	assert.Equal(t, 3, again)
}
