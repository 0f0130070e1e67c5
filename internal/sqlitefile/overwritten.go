package sqlitefile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
)

// This file deals with another database being copied into the same file.
//
// In WAL mode only a checkpoint writes to the file, and only pages from the log. So
// until the log starts again, with new salts, the file's header must be the one that
// it had, or one of those in the log. See https://sqlite.org/fileformat.html.

const (
	headerSize      = 100
	logHeaderSize   = 32
	logSaltsEnd     = 24
	frameHeaderSize = 24
)

// contents is the file's header, as it was during one run of the log.
type contents struct {
	descriptor descriptor
	run        string
	header     []byte
}

// overwritten reports whether the header has changed in a way that SQLite's own writes
// cannot explain. It says no when in doubt, since a yes costs the log.
func (c *contents) overwritten(file fs.FileInfo, path, logPath string) bool {
	log, err := os.Open(logPath) // SQLite takes no locks on this one.
	if err != nil {
		return false
	}
	defer log.Close()
	run, header := runOf(log), c.readHeader(file)
	if header == nil {
		return false
	}
	before := *c
	c.run, c.header = run, header
	if run == "" || run != before.run || bytes.Equal(header, before.header) {
		return false
	}
	if explains(log, header, stat(path)) || runOf(log) != run {
		return false
	}
	// The last connection to close deletes the log, and the next makes another.
	opened, err := log.Stat()
	return err == nil && os.SameFile(opened, stat(logPath))
}

// readHeader returns nil if the header is missing or is being written.
func (c *contents) readHeader(file fs.FileInfo) []byte {
	header := c.descriptor.read(file, headerSize)
	if !bytes.Equal(header, c.descriptor.read(file, headerSize)) {
		return nil
	}
	return header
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

// explains reports whether the header may have come from the log.
func explains(log *os.File, header []byte, file fs.FileInfo) bool {
	start := make([]byte, logSaltsEnd)
	if _, err := log.ReadAt(start, 0); err != nil {
		// A log can be filled, applied and emptied within one tick of the clock.
		info, err := log.Stat()
		return err != nil || file == nil || info.ModTime().Equal(file.ModTime())
	}
	pageSize := int64(binary.BigEndian.Uint32(start[8:]))
	frame := make([]byte, frameHeaderSize+headerSize)
	for offset := int64(logHeaderSize); ; offset += frameHeaderSize + pageSize {
		if _, err := log.ReadAt(frame, offset); err != nil {
			return !errors.Is(err, io.EOF)
		}
		if page := binary.BigEndian.Uint32(frame); page == 1 && bytes.Equal(frame[frameHeaderSize:], header) {
			return true
		}
	}
}

// emptyLog returns nil once the file can be opened again. A new name would not do for
// the log, since the connections that have it open would apply it as they closed. The
// salts stay, so that a Watch in another process comes to the same verdict.
func (w *Watch) emptyLog(file fs.FileInfo) error {
	if err := w.copyAndCutLog(); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w %q was overwritten while it was open; stop every program that uses it, delete its -wal and -shm files, and restore it again: %w",
			ErrUnsettled, w.path, err)
	}
	if header := w.contents.readHeader(file); header != nil && file.Size() < sizeIn(header) {
		return incomplete(w.path)
	}
	return nil
}

func (w *Watch) copyAndCutLog() error {
	log, err := os.OpenFile(w.logPath(), os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer log.Close()
	info, err := log.Stat()
	if err != nil || info.Size() <= logHeaderSize || runOf(log) != w.contents.run {
		return err
	}
	kept, err := os.OpenFile(w.stalePath(), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, info.Mode())
	if err != nil {
		return err
	}
	_, err = io.Copy(kept, log)
	if err = errors.Join(err, kept.Close()); err != nil {
		return err
	}
	return log.Truncate(logSaltsEnd)
}

// sizeIn returns the size of the database that the header describes.
func sizeIn(header []byte) int64 {
	pageSize := int64(binary.BigEndian.Uint16(header[16:]))
	if pageSize == 1 {
		pageSize = 1 << 16
	}
	return pageSize * int64(binary.BigEndian.Uint32(header[28:]))
}
