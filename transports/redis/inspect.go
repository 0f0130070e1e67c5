package redis

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	goredis "github.com/redis/go-redis/v9"
)

const (
	orAllowUnsynced = "; or accept that a crash can lose published messages, with AllowUnsynced (--redis-allow unsynced)"
	orAllowEviction = "; or accept that a stream can be lost, with AllowEviction (--redis-allow eviction)"

	// missingReplicaWait is how long to wait for a replica that has gone, without Sentinel. It
	// may be the one that a hosted service is about to promote.
	missingReplicaWait = time.Minute
)

// inspect refuses a server that could lose an entry, and notes what to wait for. Hosted
// servers forbid CONFIG, so nothing that keeps an entry safe depends on it.
func (t *Transport) inspect(ctx context.Context, w *writer) error {
	info := goredis.NewStringCmd(ctx, "info")
	config := goredis.NewMapStringStringCmd(ctx, "config", "get", "appendfsync", "proto-max-bulk-len", "client-query-buffer-limit")
	// Try out these commands now. If they failed only after XADD, each retry would add an
	// entry.
	disk, wait := goredis.NewCmd(ctx, "waitaof", 1, 0, 1), goredis.NewCmd(ctx, "wait", 0, 1)
	cmds := []goredis.Cmder{info, wait}
	if !t.cfg.AllowUnsynced {
		cmds = append(cmds, disk)
	}
	if !w.noConfig {
		cmds = append(cmds, config)
	}
	if err := t.dialer.run(ctx, w.link, cmds...); err != nil {
		return err
	}
	w.noConfig = w.noConfig || config.Err() != nil
	w.appendfsync = config.Val()["appendfsync"]
	bulkLimit, _ := strconv.Atoi(config.Val()["proto-max-bulk-len"])
	queryLimit, _ := strconv.Atoi(config.Val()["client-query-buffer-limit"])
	w.sizeLimit = min(bulkLimit, queryLimit)

	server := parseInfo(info.Val())
	if err := cmp.Or(t.checkInfo(server, info.Err()), explainDisk(disk.Err())); err != nil {
		return err
	}
	if w.appendfsync == "no" && !t.cfg.AllowUnsynced {
		return &setupError{errors.New("the server never syncs its append-only file"), "set appendfsync to always" + orAllowUnsynced}
	}
	if err := t.countReplicas(ctx, w, server); err != nil {
		return err
	}
	if w.replicas > 0 && isForbidden(wait.Err()) {
		return &setupError{wait.Err(), "let the user run WAIT"}
	}
	w.inspectedAt = time.Now()
	return nil
}

// serverInfo has the fields of a reply to INFO.
type serverInfo map[string]string

func parseInfo(text string) serverInfo {
	info := serverInfo{}
	for line := range strings.Lines(text) {
		if name, value, ok := strings.Cut(strings.TrimSpace(line), ":"); ok {
			info[name] = value
		}
	}
	return info
}

// online counts the replicas that are past their first sync, and those of them that are
// answering, which they do each second.
func (info serverInfo) online() (all, answering int) {
	for i := 0; info["slave"+strconv.Itoa(i)] != ""; i++ {
		replica := info["slave"+strconv.Itoa(i)]
		if !strings.Contains(replica, "state=online") {
			continue
		}
		all++
		_, lag, _ := strings.Cut(replica, "lag=")
		lag, _, _ = strings.Cut(lag, ",")
		if seconds, _ := strconv.Atoi(lag); seconds <= 2 {
			answering++
		}
	}
	return all, answering
}

func (t *Transport) checkInfo(info serverInfo, err error) error {
	switch policy := info["maxmemory_policy"]; {
	case isForbidden(err) && t.cfg.AllowEviction && t.cfg.Replicas != 0:
		return nil
	case isForbidden(err):
		return &setupError{err, "let the user run INFO, which shows the eviction policy and the replicas; or set both AllowEviction (--redis-allow eviction) and Replicas (--redis-replicas)"}
	case err != nil:
		return err
	case info["loading"] == "1":
		return errors.New("the server is loading its data")
	case info["role"] == "slave":
		return errReplica
	// The volatile- policies take only keys that expire.
	case strings.HasPrefix(policy, "allkeys-") && info["maxmemory"] != "0" && !t.cfg.AllowEviction:
		return &setupError{fmt.Errorf("the server may evict a stream, by its policy %.32s", policy), "set maxmemory-policy to noeviction" + orAllowEviction}
	}
	return nil
}

// explainDisk adds the remedy to an error of WAITAOF.
func explainDisk(err error) error {
	switch {
	case isForbidden(err):
		return &setupError{err, "use Redis 7.2 or later, or Valkey, and let the user run WAITAOF" + orAllowUnsynced}
	case replied(err, "WAITAOF cannot be used when numlocal"):
		return &setupError{err, "the server keeps no append-only file; set appendonly to yes" + orAllowUnsynced}
	}
	return err
}

// countReplicas finds how many replicas must have an entry. Those that are connected are not
// enough: the one that a failover promotes may be just the one that was cut off.
func (t *Transport) countReplicas(ctx context.Context, w *writer, info serverInfo) error {
	online, answering := info.online()
	v, err := t.dialer.checkPrimary(ctx, w.link, usualViewAge)
	if err == nil && answering < v.replicas {
		v, err = t.dialer.checkPrimary(ctx, w.link, inspectEvery/2)
	}
	if err != nil {
		return err
	}
	if t.dialer.sentinels == nil {
		w.promotable = t.seen.most(online, time.Now())
	} else {
		// Wait for at least one. Otherwise a stale replica could return and be promoted over
		// the only copy.
		w.promotable = max(answering, v.replicas-v.down, min(v.replicas, 1))
	}
	w.replicas = max(cmp.Or(t.cfg.Replicas, w.promotable), 0)
	if len(info) > 0 && online < w.replicas {
		return errFewReplicas(online, w.replicas, "are connected")
	}
	return nil
}

func errFewReplicas(have, want int, state string) error {
	return fmt.Errorf("%d of %d replicas %s, so a failover could lose the message; bring the others back, or set Replicas (--redis-replicas)", have, want, state)
}

// replicasSeen remembers the most replicas that a server has had lately.
type replicasSeen struct {
	mu    sync.Mutex
	count int
	// fewerSince is when one was first missed, which after an idle time is later than it left.
	fewerSince time.Time
}

func (s *replicasSeen) most(online int, now time.Time) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.fewerSince.IsZero() {
		s.fewerSince = now
	}
	if online >= s.count || now.Sub(s.fewerSince) > missingReplicaWait {
		s.count, s.fewerSince = online, time.Time{}
	}
	return s.count
}
