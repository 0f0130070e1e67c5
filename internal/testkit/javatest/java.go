// Package javatest gives tests libraries from Maven Central, and runs Java on them.
// TestMain must call [testkit.Main].
package javatest

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit"
)

const resolveGoal = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:build-classpath"

// QuickStart are options for a JVM that starts fast and stays small, at the cost of its top speed.
var QuickStart = []string{"-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData"}

// ClassPath returns the jars of the artifacts, each "group:artifact:version", and of all that
// they need. Maven fetches them on first use, and the cache keeps the list.
func ClassPath(t testing.TB, artifacts ...string) string {
	t.Helper()
	classPath, err := Resolve(artifacts...)
	testkit.Need(t, artifacts[0], err)
	return classPath
}

// Resolve is [ClassPath] for callers that have no test.
func Resolve(artifacts ...string) (string, error) {
	if _, err := exec.LookPath("java"); err != nil {
		return "", testkit.Unavailable("java is not on PATH")
	}
	cache, err := testkit.CacheDir()
	if err != nil {
		return "", testkit.Unavailable("no cache for Maven: %v", err)
	}
	cache = filepath.Join(cache, "maven")
	list := filepath.Join(cache, fmt.Sprintf("%.8x", sha256.Sum256([]byte(strings.Join(artifacts, " ")))))
	if classPath, err := readClassPath(list); err == nil {
		return classPath, nil
	}
	if _, err := exec.LookPath("mvn"); err != nil {
		return "", testkit.Unavailable("mvn is not on PATH")
	}
	lock, err := testkit.LockCache(cache)
	if err != nil {
		return "", testkit.Unavailable("no cache for Maven: %v", err)
	}
	defer lock.Close()
	if classPath, err := readClassPath(list); err == nil {
		return classPath, nil
	}
	if err := fetch(list, artifacts); err != nil {
		return "", err
	}
	return readClassPath(list)
}

// readClassPath fails if a jar has since gone from Maven's repository.
func readClassPath(list string) (string, error) {
	classPath, err := os.ReadFile(list)
	for _, jar := range filepath.SplitList(string(classPath)) {
		if _, err := os.Stat(jar); err != nil {
			return "", err
		}
	}
	return string(classPath), err
}

func fetch(list string, artifacts []string) error {
	var dependencies strings.Builder
	for _, artifact := range artifacts {
		parts := strings.Split(artifact, ":")
		if len(parts) != 3 {
			return fmt.Errorf("%q is not like group:artifact:version", artifact)
		}
		fmt.Fprintf(&dependencies, "<dependency><groupId>%s</groupId><artifactId>%s</artifactId><version>%s</version></dependency>", parts[0], parts[1], parts[2])
	}
	pom := "<project><modelVersion>4.0.0</modelVersion><groupId>test</groupId><artifactId>test</artifactId><version>1</version>" +
		"<dependencies>" + dependencies.String() + "</dependencies></project>"
	if err := os.WriteFile(list+".pom", []byte(pom), 0o600); err != nil {
		return err
	}
	fmt.Fprintf(testkit.Notices, "testkit: fetching %s with Maven\n", strings.Join(artifacts, " "))
	partial := list + ".partial" // A list that is cut short must not be taken for a whole one.
	cmd := exec.Command("mvn", "--batch-mode", "--quiet", "--file", list+".pom", resolveGoal, "-Dmdep.outputFile="+partial, "-Dmdep.regenerateFile")
	cmd.Env = append(os.Environ(), "MAVEN_OPTS="+strings.Join(QuickStart, " ")+" "+os.Getenv("MAVEN_OPTS"))
	if err := testkit.RunToEnd(cmd, testkit.InstallTimeout); err != nil {
		return testkit.Unavailable("Maven did not provide it: %v", err)
	}
	return os.Rename(partial, list)
}

// Command returns a JVM with [QuickStart], to run with [testkit.Start] or [testkit.RunToEnd].
// The arguments are any further options, then the main class and its own.
func Command(classPath string, args ...string) *exec.Cmd {
	return exec.Command("java", slices.Concat(QuickStart, []string{"-cp", classPath}, args)...)
}

// Compile returns the class path with the classes of the source files added. A warning is a failure.
func Compile(t testing.TB, classPath string, files ...string) string {
	t.Helper()
	classes := t.TempDir()
	// The two that are off concern the jars, and not the source.
	args := []string{"-Xlint:all,-path,-classfile", "-Werror", "-proc:none", "-encoding", "UTF-8", "-cp", classPath, "-d", classes}
	for _, option := range QuickStart {
		args = append(args, "-J"+option)
	}
	require.NoError(t, testkit.RunToEnd(exec.Command("javac", append(args, files...)...), testkit.BuildTimeout))
	return classes + string(filepath.ListSeparator) + classPath
}
