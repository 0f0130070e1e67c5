//go:build unix

package sqlitefile

import (
	"io/fs"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// descriptor reads a database file through a descriptor that SQLite has open. One of
// our own could never be closed, since that would drop SQLite's locks.
type descriptor struct {
	number     int
	nextSearch time.Time
}

// searchPause keeps a search that fails from being repeated at every call.
const searchPause = time.Second

// read returns the start of the file, or nil.
func (d *descriptor) read(file fs.FileInfo, size int) []byte {
	if !isOpenAs(d.number, file) && !d.search(file) {
		return nil
	}
	start := make([]byte, size)
	if n, _ := syscall.Pread(d.number, start, 0); n < size || !isOpenAs(d.number, file) {
		return nil
	}
	return start
}

func (d *descriptor) search(file fs.FileInfo) bool {
	if time.Now().Before(d.nextSearch) {
		return false
	}
	for _, number := range openDescriptors() {
		if isOpenAs(number, file) {
			d.number = number
			return true
		}
	}
	d.nextSearch = time.Now().Add(searchPause)
	return false
}

// holdsFormerFile reports whether the process has open the old file, which may be nil,
// or any file that was deleted from the path.
func holdsFormerFile(path string, old fs.FileInfo) bool {
	for _, number := range openDescriptors() {
		name, _ := os.Readlink("/dev/fd/" + strconv.Itoa(number)) // Only Linux tells.
		// The new file's log may have been given the old file's inode.
		isLog := strings.HasSuffix(name, "-wal") || strings.HasSuffix(name, "-shm")
		if name == path+" (deleted)" || old != nil && !isLog && isOpenAs(number, old) {
			return true
		}
	}
	return false
}

func openDescriptors() (numbers []int) {
	dir, err := os.Open("/dev/fd")
	if err != nil {
		return nil
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(0)
	for _, name := range names {
		if number, err := strconv.Atoi(name); err == nil {
			numbers = append(numbers, number)
		}
	}
	return numbers
}

func isOpenAs(number int, file fs.FileInfo) bool {
	var open syscall.Stat_t
	want, ok := file.Sys().(*syscall.Stat_t)
	return ok && syscall.Fstat(number, &open) == nil && open.Dev == want.Dev && open.Ino == want.Ino
}
