package driver

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/sqlite"
	"github.com/evtoutbox/outbox/stores/sqlite/internal/sqlitefile"
)

const (
	// settleTime is how long after a write its commit may yet become visible.
	settleTime = 10 * time.Second

	// readTime keeps a file that is locked from holding up the search of the others.
	readTime = time.Second
)

// sideFile matches what SQLite keeps beside a database, and what the store puts there after a restore.
var sideFile = regexp.MustCompile(`-(wal|shm|journal|mj[0-9A-F]{9}|wal\.stale|lock-[A-Z2-7]{26})$`)

func isPattern(name string) bool { return strings.Contains(name, "*") }

func hasPattern(req driverkit.StoreRequest) bool {
	return isPattern(req.Table) || isPattern(req.URL.Path)
}

// finder opens a file only when it has been written to.
type finder struct {
	req driverkit.StoreRequest

	mu    sync.Mutex
	files map[string]*foundFile
}

type foundFile struct {
	tables  []string
	missing bool

	asRead    [2]fs.FileInfo // The file and its log, if any.
	readAt    time.Time
	lastError string
}

func newFinder(req driverkit.StoreRequest) (*driverkit.Finder, error) {
	if _, err := migrations(req); err != nil {
		return nil, err
	}
	return &driverkit.Finder{Find: (&finder{req: req}).find}, nil
}

func (f *finder) find(ctx context.Context) (tenants []driverkit.Tenant, _ error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	paths, err := matchPaths(f.req.URL.Path)
	if err != nil {
		return nil, err
	}
	files := map[string]*foundFile{}
	for _, path := range paths {
		file := f.files[path.path]
		if file == nil {
			file = &foundFile{}
		}
		err := f.update(ctx, path.path, file)
		if ctx.Err() != nil {
			maps.Copy(files, f.files) // The next search goes on from here.
			f.files = files
			return nil, ctx.Err()
		}
		if err != nil && !isPattern(f.req.URL.Path) {
			return nil, err
		}
		// One bad file must not hide the others. It keeps its last answer.
		if err != nil && err.Error() != file.lastError && f.req.Log != nil {
			f.req.Log.Warn("cannot read a file that the pattern matches", "file", path.path, "error", err)
		}
		files[path.path], file.lastError = file, fmt.Sprint(err)
		for _, table := range file.tables {
			tenant := driverkit.Tenant{URL: f.req.URL.Scheme + "://" + path.path, Table: table, Missing: file.missing}
			if tenant.Name = strings.Join(path.matched, "."); isPattern(f.req.Table) {
				tenant.Name = strings.Join(append(slices.Clip(path.matched), table), ".")
			}
			tenants = append(tenants, tenant)
		}
	}
	f.files = files
	return tenants, nil
}

func (f *finder) update(ctx context.Context, path string, file *foundFile) error {
	began := time.Now()
	database, _ := os.Stat(path)
	if os.SameFile(database, file.asRead[0]) && len(file.tables) > 0 && !file.missing && !isPattern(f.req.Table) {
		return nil // It is served until the file goes, and its relay reports what else befalls it.
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return err
	}
	resolved, err := filepath.EvalSymlinks(path)
	if err != nil {
		return evtoutbox.BadSetup(err, "check the path")
	}
	log, _ := os.Stat(resolved + "-wal")
	if file.isCurrent(database, file.asRead[0]) && file.isCurrent(log, file.asRead[1]) {
		return nil
	}
	// A new connection could join a file that has just been replaced to the old one's log.
	db := sqlitefile.PoolAt(path)
	if db == nil {
		if db, err = openAsFound(path, readTime); err != nil {
			return err
		}
		defer db.Close()
	}
	if isPattern(f.req.URL.Path) {
		var cancel func()
		ctx, cancel = context.WithTimeout(ctx, 3*readTime)
		defer cancel()
	}
	tables, missing, err := f.read(ctx, db)
	if err == nil {
		file.tables, file.missing, file.asRead, file.readAt = tables, missing, [2]fs.FileInfo{database, log}, began
	}
	return err
}

func (f *foundFile) isCurrent(now, then fs.FileInfo) bool {
	if now == nil || then == nil {
		return now == nil && then == nil
	}
	return os.SameFile(now, then) && now.Size() == then.Size() && now.ModTime().Equal(then.ModTime()) && f.readAt.Sub(now.ModTime()) > settleTime
}

func (f *finder) read(ctx context.Context, db *sql.DB) (tables []string, missing bool, _ error) {
	tables, inboxes, err := sqlite.FindTables(ctx, db, f.req.Table)
	if f.req.Inbox {
		tables = inboxes
	}
	switch {
	case err != nil || isPattern(f.req.Table):
		return slices.DeleteFunc(tables, isPattern), false, err
	case len(tables) > 0:
		return []string{f.req.Table}, false, nil
	}
	var taken bool
	err = db.QueryRowContext(ctx, "SELECT EXISTS (SELECT 1 FROM sqlite_master WHERE name = ? COLLATE NOCASE)", f.req.Table).Scan(&taken)
	if taken {
		return nil, false, err
	}
	return []string{f.req.Table}, true, err
}

// matchedPath is a path, and those of its names that a pattern stood for.
type matchedPath struct {
	path    string
	matched []string
}

// matchPaths lists the files. Unlike filepath.Glob it knows only *, and fails if it cannot
// read the first directory, since an empty answer would stop every tenant.
func matchPaths(pattern string) ([]matchedPath, error) {
	if !isPattern(pattern) {
		return []matchedPath{{path: pattern}}, nil
	}
	pattern = filepath.ToSlash(pattern)
	literal, _, _ := strings.Cut(pattern, "*")
	start := strings.LastIndex(literal, "/") + 1
	paths := []matchedPath{{path: pattern[:start]}}
	for depth, part := range strings.Split(pattern[start:], "/") {
		var deeper []matchedPath
		for _, parent := range paths {
			children, err := parent.children(part)
			if err != nil && depth == 0 {
				return nil, evtoutbox.BadSetup(err, "check the directory in the path")
			}
			deeper = append(deeper, children...)
		}
		paths = deeper
	}
	return slices.DeleteFunc(paths, func(found matchedPath) bool {
		info, err := os.Stat(found.path)
		// What cannot be examined is kept, so that it is reported.
		isAbsent := errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
		return isAbsent || err == nil && !info.Mode().IsRegular() || sideFile.MatchString(found.path)
	}), nil
}

func (p matchedPath) children(pattern string) (children []matchedPath, _ error) {
	if !isPattern(pattern) {
		return []matchedPath{{filepath.Join(p.path, pattern), p.matched}}, nil
	}
	matcher, err := regexp.Compile("(?s)^" + strings.ReplaceAll(regexp.QuoteMeta(pattern), `\*`, ".*") + "$")
	if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(filepath.Clean(p.path))
	for _, entry := range entries {
		if name := entry.Name(); matcher.MatchString(name) && !isPattern(name) {
			children = append(children, matchedPath{filepath.Join(p.path, name), append(slices.Clip(p.matched), name)})
		}
	}
	return children, err
}
