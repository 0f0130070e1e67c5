package sqlitefile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"io/fs"
	"os"
)

// This file deals with another database being copied into the same file.
//
// In WAL mode only a checkpoint writes to the file, and only pages from the log. So
// until the log starts again, with new salts, each page of the file must be as it was,
// or as it is in the log. See https://sqlite.org/fileformat.html.

const (
	// watchedSize holds the header, which gives the size, and all of a small database.
	watchedSize = 256 << 10

	magic           = "SQLite format 3\x00"
	headerSize      = 100
	logHeaderSize   = 32
	logSaltsEnd     = 24
	frameHeaderSize = 24
)

// contents is the start of the file, as it was during one run of the log.
type contents struct {
	descriptor descriptor
	run        string
	start      fingerprint
}

// overwritten reports whether the file has changed in a way that SQLite's own writes
// cannot explain. It says no when in doubt.
func (c *contents) overwritten(path string, file fs.FileInfo, fileChanged bool) bool {
	log, err := os.Open(path + logSuffix) // SQLite takes no locks on this one.
	if err != nil {
		return false
	}
	defer log.Close()
	run := runOf(log)
	if run == c.run && !fileChanged {
		return false
	}
	start := c.readStart(file)
	if start == nil {
		return false
	}
	before := *c
	c.run, c.start = run, fingerprintOf(start)
	if run == "" || run != before.run || explains(log, changedPages(before.start, start), stat(path)) {
		return false
	}
	// Meanwhile a page may have been half written, or the log started again or deleted.
	opened, err := log.Stat()
	if err != nil || !bytes.Equal(start, c.readStart(file)) || runOf(log) != run || !os.SameFile(opened, stat(path+logSuffix)) {
		c.start = before.start
		return false
	}
	return true
}

// readStart returns nil for a file that cannot be read, or is encrypted.
func (c *contents) readStart(file fs.FileInfo) []byte {
	start := c.descriptor.read(file, watchedSize)
	if len(start) < headerSize || !bytes.HasPrefix(start, []byte(magic)) {
		return nil
	}
	return start
}

// isWhole reports whether the file is as long as its header says.
func (c *contents) isWhole(file fs.FileInfo) bool {
	start := c.readStart(file)
	return start != nil && file.Size() >= int64(pageSizeIn(start))*int64(binary.BigEndian.Uint32(start[28:]))
}

func pageSizeIn(header []byte) int {
	if size := int(binary.BigEndian.Uint16(header[16:])); size >= smallestDatabase {
		return size
	}
	return 1 << 16
}

// fingerprint has a hash of each page, since a process may watch hundreds of files.
type fingerprint struct {
	pageSize int
	hashes   []uint64
}

var seed = maphash.MakeSeed()

func fingerprintOf(start []byte) fingerprint {
	f := fingerprint{pageSize: pageSizeIn(start)}
	for end := f.pageSize; end <= len(start); end += f.pageSize {
		f.hashes = append(f.hashes, maphash.Bytes(seed, start[end-f.pageSize:end]))
	}
	return f
}

// changedPages returns, by number, the pages that were there before and differ now.
func changedPages(before fingerprint, now []byte) map[uint32][]byte {
	changed, size := map[uint32][]byte{}, before.pageSize
	for end := size; end <= min(size*len(before.hashes), len(now)); end += size {
		if page := now[end-size : end]; maphash.Bytes(seed, page) != before.hashes[end/size-1] {
			changed[uint32(end/size)] = page
		}
	}
	return changed
}

// runOf returns a value that changes whenever the log starts again, or "" on an error.
func runOf(log *os.File) string {
	start := make([]byte, logSaltsEnd)
	if _, err := log.ReadAt(start, 0); err == nil {
		return string(start)
	}
	if info, err := log.Stat(); err == nil && info.Size() == 0 {
		return fmt.Sprint("empty since ", info.ModTime().UnixNano())
	}
	return ""
}

// explains reports whether all the pages may have come from the log.
func explains(log *os.File, pages map[uint32][]byte, file fs.FileInfo) bool {
	header := make([]byte, logSaltsEnd)
	if _, err := log.ReadAt(header, 0); err != nil {
		// A log can be filled, applied and emptied within one tick of the clock.
		info, err := log.Stat()
		return len(pages) == 0 || err != nil || file == nil || info.ModTime().Equal(file.ModTime())
	}
	frame := make([]byte, frameHeaderSize+min(binary.BigEndian.Uint32(header[8:]), 1<<16))
	for offset := int64(logHeaderSize); len(pages) > 0; offset += int64(len(frame)) {
		if _, err := log.ReadAt(frame, offset); err != nil {
			return !errors.Is(err, io.EOF)
		}
		if number := binary.BigEndian.Uint32(frame); bytes.Equal(frame[frameHeaderSize:], pages[number]) {
			delete(pages, number)
		}
	}
	return true
}
