//go:build !unix

package sqlitefile

import "io/fs"

// descriptor finds nothing here, so an overwrite goes unnoticed.
type descriptor struct{}

func (*descriptor) read(fs.FileInfo, int) []byte { return nil }

// Windows lets nobody move or delete an open database.

func holdsDeleted(string, fs.FileInfo) bool    { return false }
func holdsFormerFile(string, fs.FileInfo) bool { return false }
