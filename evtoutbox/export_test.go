package evtoutbox

// KeepRecord is what the binary gets through package bridge.
var KeepRecord = keepRecord
