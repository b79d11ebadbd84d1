version: "2"
run:
  timeout: 30m
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - durationcheck
    - errorlint
    - gocritic
    - intrange
    - loggercheck
    - misspell
    - modernize
    - nilerr
    - noctx
    - nolintlint
    - revive
    - testifylint
    - unconvert
    - unparam
    - usetesting
  settings:
    nolintlint: {require-explanation: true, require-specific: true}
    testifylint:
      # A failed check of an error does not make the next one meaningless.
      disable: [require-error]
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/daemongate/daemongate]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
