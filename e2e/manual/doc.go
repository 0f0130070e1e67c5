// Package manual runs the tutorial and every recipe as written, each in a folder of its own.
//
// A fenced block on those pages is one of these:
//
//   - A file, if the text before it ends with the file's path in backticks and a colon.
//   - "sh": commands, one on each line, which must succeed.
//   - "console": commands after "$ ", each followed by all that it prints. Runs of spaces
//     count as one. "..." is any text within a line, or alone any number of lines.
//   - "text": a diagram.
//
// Any other block fails the test. Each page starts from what the tutorial's "Set up"
// section leaves. The test replaces the addresses of servers with its own.
package manual
