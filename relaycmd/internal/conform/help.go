package conform

import _ "embed"

// help is also the reference for the variables and the producer protocol.
//
//go:embed help.txt
var help string
