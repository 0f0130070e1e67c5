version: "2"

run:
  allow-serial-runners: true # wait for another run on this machine, don't fail

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - bidichk
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errname
    - errorlint
    - exhaustive
    - gocheckcompilerdirectives
    - gocognit
    - gocritic
    - intrange
    - makezero
    - misspell
    - modernize
    - nilnesserr
    - nolintlint
    - nosprintfhostport
    - reassign
    - revive
    - rowserrcheck
    - sloglint
    - testableexamples
    - testifylint
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign
  disable:
    - contextcheck # an outcome is stored on a context that outlives the cancelled one, on purpose
    - gosec # objects to jitter from math/rand and to every table name in SQL
    - lll # SQL and error messages read worse when folded
    - noctx # test servers and child processes end by clean-up, not by a context
    - paralleltest # tests that share a server's fail points must take turns
    - wrapcheck # an error is wrapped where that adds a fact, not at every return

  settings:
    depguard:
      rules:
        core: # a program links only the drivers that it imports
          files: ["${base-path}/evtoutbox/*.go", "!$test"]
          list-mode: strict
          allow: [$gostd, github.com/google/uuid, github.com/evtoutbox/outbox/evtoutbox, github.com/evtoutbox/outbox/internal/bridge, github.com/evtoutbox/outbox/internal/identity, github.com/evtoutbox/outbox/internal/schedule, github.com/evtoutbox/outbox/internal/sleep]
    errcheck:
      exclude-functions:
        # A deferred rollback fails after a commit, by design.
        - (*database/sql.Tx).Rollback
        - (github.com/jackc/pgx/v5.Tx).Rollback
    exhaustive:
      default-signifies-exhaustive: true
    gocognit:
      min-complexity: 30
    govet:
      enable-all: true
      disable:
        - fieldalignment # fields are ordered for the reader
        - shadow # `if err := …` is the idiom
    nolintlint:
      require-explanation: true
      require-specific: true
    testifylint:
      disable:
        - require-error # a test may go on after a wrong error, to show more

  exclusions:
    presets:
      - std-error-handling # nothing can be done when printing, or a deferred Close, fails
    rules:
      - path: _test\.go
        linters: [unparam] # a helper's parameter names a value, even if it has only one

formatters:
  enable: [gofmt, goimports]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
