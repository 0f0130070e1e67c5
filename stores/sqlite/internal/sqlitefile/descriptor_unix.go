//go:build unix

package sqlitefile

import (
	"io/fs"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// descriptor reads a database file through a descriptor that SQLite has open. One of
// our own could never be closed, since that would drop SQLite's locks.
type descriptor struct {
	number     int
	nextSearch time.Time
}

// searchPause keeps a search that fails from being repeated at every call.
const searchPause = time.Second

// read returns up to size bytes from the start of the file, or nil.
func (d *descriptor) read(file fs.FileInfo, size int) []byte {
	if !isOpenAs(d.number, file) && !d.search(file) {
		return nil
	}
	start := make([]byte, size)
	n, err := syscall.Pread(d.number, start, 0)
	if err != nil || !isOpenAs(d.number, file) {
		return nil
	}
	return start[:n]
}

func (d *descriptor) search(file fs.FileInfo) bool {
	if time.Now().Before(d.nextSearch) {
		return false
	}
	for _, number := range slices.Backward(openDescriptors()) { // It was most likely opened last.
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
		name := nameOf(number)
		// The new file's log may have been given the old file's inode.
		isLog := strings.HasSuffix(name, logSuffix) || strings.HasSuffix(name, shmSuffix)
		if name == path+" (deleted)" || old != nil && !isLog && isOpenAs(number, old) {
			return true
		}
	}
	return false
}

// holdsDeleted reports whether the process has the file open for writing, though it was
// deleted from the path. A mere reader may be another Watch.
func holdsDeleted(path string, file fs.FileInfo) bool {
	for _, number := range openDescriptors() {
		var open syscall.Stat_t
		if syscall.Fstat(number, &open) != nil || open.Nlink != 0 || !isOpenAs(number, file) {
			continue
		}
		if flags, err := unix.FcntlInt(uintptr(number), unix.F_GETFL, 0); err != nil || flags&unix.O_ACCMODE != unix.O_RDWR {
			continue
		}
		// A temporary file may have been given the inode, except on macOS.
		if nameOf(number) == path+" (deleted)" || runtime.GOOS == "darwin" {
			return true
		}
	}
	return false
}

// nameOf returns "" except on Linux.
func nameOf(number int) string {
	name, _ := os.Readlink("/dev/fd/" + strconv.Itoa(number))
	return name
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
