package testkit

var SweepScratch = sweepScratch

func JanitorPID() int { return janitor.cmd.Process.Pid }
