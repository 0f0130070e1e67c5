//go:build !unix

package transporttest

import "time"

func cpuTime() time.Duration { return 0 }
