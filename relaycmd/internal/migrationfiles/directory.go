package migrationfiles

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"math/big"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
)

var (
	plainName = regexp.MustCompile(`^[a-z0-9]+(_[a-z0-9]+)*$`)
	notPlain  = regexp.MustCompile(`[^a-z0-9]+`)
)

// Name joins any texts into the name of a [Step]. One that it has to alter gets a hash, to keep it apart from others.
func Name(parts ...string) string {
	parts = slices.Clone(parts)
	for i, part := range parts {
		if !plainName.MatchString(part) {
			parts[i] = strings.TrimPrefix(fmt.Sprintf("%.40s_%.3x", strings.Trim(notPlain.ReplaceAllString(strings.ToLower(part), "_"), "_"), sha256.Sum256([]byte(part))), "_")
		}
	}
	return strings.ReplaceAll(strings.Join(parts, "_"), "__", "_")
}

// Result has the paths of the files that [Add] wrote, and of those that have a step's name but other SQL.
type Result struct{ Written, Different []string }

// Add writes the steps that the directory lacks, with versions after all that it has. It changes
// no file that is there. After an error, it leaves none of its own.
func Add(toolName, dir string, steps []Step, now time.Time) (result Result, _ error) {
	tool := tools[toolName]
	if err := os.MkdirAll(dir, 0o777); err != nil { //nolint:gosec // They are source files.
		return result, err
	}
	paths, version, err := tool.read(dir)
	if err != nil {
		return result, err
	}
	reached := 0 // Earlier formats came from elsewhere, if the directory lacks them.
	for _, step := range steps {
		if paths[step.Name] != "" {
			reached = max(reached, step.Version)
		}
	}
	var files []file
	for _, step := range steps {
		if path := paths[step.Name]; path != "" {
			text, err := os.ReadFile(path)
			if err != nil {
				return result, err
			}
			// Git and editors change line endings and other white space.
			if !slices.Equal(strings.Fields(strings.TrimPrefix(string(text), "\ufeff")), strings.Fields(tool.files("", step)[0].text)) {
				result.Different = append(result.Different, path)
			}
		} else if step.Version == 0 || step.Version > reached {
			version = next(version, now)
			files = append(files, tool.files(version, step)...)
		}
	}
	result.Written, err = create(dir, files)
	return result, err
}

// read returns the path of each migration by its name, and the highest version.
func (t tool) read(dir string) (paths map[string]string, highest string, _ error) {
	paths = map[string]string{}
	err := fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && path != "." && !t.nested:
			return fs.SkipDir
		}
		if found := t.fileName.FindStringSubmatch(entry.Name()); found != nil && !entry.IsDir() && !strings.HasSuffix(path, ".conf") {
			paths[found[2]] = filepath.Join(dir, path)
			if highest == "" || compareVersions(found[1], highest) > 0 {
				highest = found[1]
			}
		}
		return nil
	})
	return paths, highest, err
}

var digits = regexp.MustCompile(`\d+`)

// compareVersions takes numbers of any length, between dots or underscores as in Flyway's.
func compareVersions(a, b string) int {
	return slices.CompareFunc(digits.FindAllString(a, -1), digits.FindAllString(b, -1), func(a, b string) int {
		a, b = strings.TrimLeft(a, "0"), strings.TrimLeft(b, "0")
		return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b))
	})
}

// next keeps to the directory's way of counting. An empty one gets the time, since a tool
// passes over a version that is below the database's, or is Flyway's baseline.
func next(version string, now time.Time) string {
	const timestamp = "20060102150405"
	if last, err := time.Parse(timestamp, version); err == nil && len(version) == len(timestamp) || version == "" {
		return max(now.UTC().Format(timestamp), last.Add(time.Second).Format(timestamp))
	}
	start := strings.LastIndexAny(version, "._") + 1
	number, _ := new(big.Int).SetString(version[start:], 10)
	return fmt.Sprintf("%s%0*d", version[:start], len(version)-start, number.Add(number, big.NewInt(1)))
}

func create(dir string, files []file) (paths []string, _ error) {
	for _, f := range files {
		path := filepath.Join(dir, f.name)
		out, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666) //nolint:gosec // They are source files.
		if err == nil {
			paths = append(paths, path)
			_, err = out.WriteString(f.text)
			err = cmp.Or(err, out.Close())
		}
		if err != nil {
			for _, path := range paths {
				err = errors.Join(err, os.Remove(path))
			}
			return nil, err
		}
	}
	return paths, nil
}
