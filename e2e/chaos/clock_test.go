//go:build unix

package chaos

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit"
)

const canSkewClock = runtime.GOOS == "linux" && runtime.GOARCH == "amd64"

var wrongClocks struct {
	sync.Mutex

	programs []string
}

// withWrongClocks returns copies of the binary that are ten minutes ahead and behind. All runs share them.
func withWrongClocks(t *testing.T, program string) []string {
	t.Helper()
	wrongClocks.Lock()
	defer wrongClocks.Unlock()
	if wrongClocks.programs == nil {
		wrongClocks.programs = []string{withWrongClock(t, program, 10*time.Minute), withWrongClock(t, program, -10*time.Minute)}
	}
	return wrongClocks.programs
}

// withWrongClock returns a copy of the binary whose wall clock is off by the skew.
//
// Go reads the clock without libc, so libfaketime has no effect, and an overlay of
// package time has everything compiled again. But time.Now adds a constant to the
// system's seconds, and the copy has another in its place.
func withWrongClock(t *testing.T, program string, skew time.Duration) string {
	t.Helper()
	image, err := os.ReadFile(program)
	require.NoError(t, err)
	code, err := machineCode(image, "time.Now")
	require.NoError(t, err)

	const secondsFrom1885To1970 = 2682288000
	constant := binary.LittleEndian.AppendUint32(nil, secondsFrom1885To1970)
	require.Equal(t, 1, bytes.Count(code, constant), "this Go compiles time.Now in another way")
	wrong := binary.LittleEndian.AppendUint32(nil, uint32(secondsFrom1885To1970+int64(skew.Seconds())))
	copy(code, bytes.Replace(code, constant, wrong, 1))

	dir, err := testkit.ScratchDir("clock")
	require.NoError(t, err)
	skewed := filepath.Join(dir, "evtoutbox")
	// A child that another test is starting could inherit the file while it is open
	// here, and it could then not be run.
	write := exec.Command("sh", "-c", `cat >"$0" && chmod +x "$0"`, skewed)
	write.Stdin = bytes.NewReader(image)
	require.NoError(t, write.Run())
	require.WithinDuration(t, time.Now().Add(skew), timeOfFirstLog(t, skewed), skew.Abs()/2)
	return skewed
}

// machineCode returns the part of the image that is the function.
func machineCode(image []byte, function string) ([]byte, error) {
	file, err := elf.NewFile(bytes.NewReader(image))
	if err != nil {
		return nil, err
	}
	symbols, err := file.Symbols()
	i := slices.IndexFunc(symbols, func(s elf.Symbol) bool { return s.Name == function })
	if i < 0 {
		return nil, errors.Join(errors.New("no symbol "+function), err)
	}
	section := file.Sections[symbols[i].Section]
	return image[symbols[i].Value-section.Addr+section.Offset:][:symbols[i].Size], nil
}

func timeOfFirstLog(t *testing.T, program string) time.Time {
	t.Helper()
	times := make(chan time.Time, 1)
	cmd := exec.Command(program, "relay", "--store", "sqlite:"+filepath.Join(t.TempDir(), "clock.db"), "--migrate", "--transport", "stdout:", "--log-format", "json")
	cmd.Stderr = &lineWriter{heard: func(line string) {
		var record struct{ Time time.Time }
		if json.Unmarshal([]byte(line), &record) == nil && len(times) == 0 {
			times <- record.Time
		}
	}}
	relay := testkit.Start(t, cmd)
	defer relay.Kill()
	select {
	case logged := <-times:
		return logged
	case <-time.After(patience):
		return time.Time{}
	}
}
