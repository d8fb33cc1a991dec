version: "2"

run:
  timeout: 10m
  allow-parallel-runners: true

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/warren/warren]

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - asasalint
    - bidichk
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errname
    - errorlint
    - exhaustive
    - forbidigo
    - gocheckcompilerdirectives
    - gocritic
    - intrange
    - makezero
    - mirror
    - misspell
    - modernize
    - nilnesserr
    - noctx
    - nolintlint
    - nosprintfhostport
    - predeclared
    - reassign
    - revive
    - sloglint
    - thelper
    - unconvert
    - usestdlibvars
    - usetesting
    - wastedassign

  exclusions:
    presets: [std-error-handling] # Close, Flush, os.Remove and printing
    rules:
      - path: _test\.go
        linters: [noctx, forbidigo]
      - path-except: ^sac/
        linters: [forbidigo]

  settings:
    exhaustive:
      default-signifies-exhaustive: true
    forbidigo:
      forbid:
        - { pattern: ^time\.(Now|Since|Until|Sleep|After|Tick|New).*$, msg: sac is told the time }
    govet:
      enable: [nilness, unusedwrite]
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: context-as-argument
          arguments: [{ allowTypesBefore: "*testing.T,testing.TB" }]
        - name: context-keys-type
        - name: dot-imports
        - name: error-return
        - name: errorf
        - name: exported
        - name: indent-error-flow
        - name: package-comments
        - name: receiver-naming
        - name: superfluous-else
        - name: time-naming
        - name: var-naming
    thelper:
      test: { begin: false }
      benchmark: { begin: false }
      tb: { begin: false }

    # Imports point down this list only: programs; shovel; the optional parts;
    # admin and pipeline; queue; consumer; producer; internal/engine; sac; topology; partition; codec; superstream;
    # internal/conn; internal/wire and internal/amqp10. Tests may import any of
    # them. A trailing $ matches a package without those below it.
    depguard:
      rules:
        programs:
          files: ["**/cmd/**", "**/examples/**", "**/benchmarks/**", "!$test"]
          deny:
            - { pkg: github.com/warren/warren/internal/access, desc: programs use the public API }
            - { pkg: github.com/warren/warren/internal/amqp10, desc: programs use the public API }
            - { pkg: github.com/warren/warren/internal/amqpconn, desc: programs use the public API }
            - { pkg: github.com/warren/warren/internal/bufpool, desc: programs use the public API }
            - { pkg: github.com/warren/warren/internal/conn, desc: programs use the public API }
            - { pkg: github.com/warren/warren/internal/engine, desc: programs use the public API }
            - { pkg: github.com/warren/warren/internal/wire, desc: programs use the public API }
        # The command's parts share only package cli.
        command:
          files: ["**/cmd/warren/internal/**", "!$test"]
          deny:
            - { pkg: github.com/warren/warren/cmd/warren/internal/streams, desc: only main imports the command's parts }
            - { pkg: github.com/warren/warren/cmd/warren/internal/queues, desc: only main imports the command's parts }
            - { pkg: github.com/warren/warren/cmd/warren/internal/shovels, desc: only main imports the command's parts }
        test-only:
          files: ["$all", "!$test", "!**/examples/**", "!**/benchmarks/**", "!**/brokertest/**", "!**/internal/testutil/**", "!**/fakecluster/**", "!**/internal/rig/**"]
          deny:
            - { pkg: github.com/warren/warren/fakecluster, desc: "for tests, examples and benchmarks" }
            - { pkg: github.com/warren/warren/internal/rig, desc: "for tests, examples and benchmarks" }
            - { pkg: github.com/warren/warren/brokertest, desc: "for tests, examples and benchmarks" }
            - { pkg: github.com/warren/warren/internal/testutil, desc: "for tests, examples and benchmarks" }
            - { pkg: github.com/rabbitmq/rabbitmq-stream-go-client, desc: "for tests, examples and benchmarks" }
            - { pkg: github.com/testcontainers, desc: "for tests, examples and benchmarks" }
        # What a program that uses only streams links.
        core:
          list-mode: strict
          files: ["**/consumer/*.go", "**/consumer/internal/**", "**/producer/*.go", "**/sac/*.go", "**/topology/*.go", "**/partition/*.go", "**/superstream/*.go", "**/internal/{access,amqp10,bufpool,conn,dedup,engine,errs,growth,note,progress,retry,room,wire}/*.go", "!$test", "!**/examples/**"]
          allow:
            - $gostd
            - github.com/klauspost/compress
            - github.com/pierrec/lz4/v4
            - github.com/spaolacci/murmur3
            - golang.org/x/sync
            - github.com/warren/warren/consumer/internal/
            - github.com/warren/warren/producer$
            - github.com/warren/warren/sac$
            - github.com/warren/warren/topology$
            - github.com/warren/warren/partition$
            - github.com/warren/warren/codec$
            - github.com/warren/warren/superstream$
            - github.com/warren/warren/internal/
          deny:
            - { pkg: github.com/warren/warren/internal/amqpconn, desc: it links amqp091-go }
            - { pkg: github.com/warren/warren/internal/config, desc: it links a YAML parser }
            - { pkg: github.com/warren/warren/internal/pg, desc: it links pgx }
        # These link nothing that the core does not.
        on-the-core:
          list-mode: strict
          files: ["**/admin/*.go", "**/pipeline/*.go", "!$test"]
          allow:
            - $gostd
            - golang.org/x/sync
            - github.com/warren/warren/pipeline$
            - github.com/warren/warren/consumer$
            - github.com/warren/warren/producer$
            - github.com/warren/warren/topology$
            - github.com/warren/warren/partition$
            - github.com/warren/warren/codec$
            - github.com/warren/warren/superstream$
            - github.com/warren/warren/internal/
        codec:
          list-mode: strict
          files: ["**/codec/*.go", "!$test"]
          allow:
            - $gostd
            - github.com/warren/warren/internal/jsonscan
            - github.com/warren/warren/internal/timetext
        optional:
          files: ["**/pgoffsets/*.go", "**/pgoutbox/*.go", "**/internal/pg/*.go", "**/telemetry/*.go", "**/topology/grow/*.go", "**/codec/protobuf/*.go", "!$test"]
          deny:
            - { pkg: github.com/warren/warren/shovel, desc: imports point down }
        queue:
          files: ["**/queue/*.go", "!$test"]
          deny:
            - { pkg: github.com/warren/warren/shovel, desc: imports point down }
            - { pkg: github.com/warren/warren/pgoffsets, desc: imports point down }
            - { pkg: github.com/warren/warren/pgoutbox, desc: imports point down }
            - { pkg: github.com/warren/warren/telemetry, desc: imports point down }
            - { pkg: github.com/warren/warren/topology/grow, desc: imports point down }
            - { pkg: github.com/warren/warren/codec/protobuf, desc: imports point down }
            - { pkg: github.com/warren/warren/admin, desc: imports point down }
            - { pkg: github.com/warren/warren/pipeline, desc: imports point down }
        # The consumer's parts know nothing of the layers above them.
        group:
          list-mode: strict
          files: ["**/consumer/internal/group/*.go", "!$test"]
          allow:
            - $gostd
            - golang.org/x/sync
            - github.com/warren/warren/consumer/internal/fetch
            - github.com/warren/warren/internal/
            - github.com/warren/warren/sac$
            - github.com/warren/warren/superstream$
            - github.com/warren/warren/topology$
        dispatch:
          list-mode: strict
          files: ["**/consumer/internal/dispatch/*.go", "!$test"]
          allow:
            - $gostd
            - github.com/warren/warren/consumer/internal/fetch
            - github.com/warren/warren/internal/errs
            - github.com/warren/warren/internal/retry
            - github.com/warren/warren/superstream
        fetch:
          list-mode: strict
          files: ["**/consumer/internal/fetch/*.go", "!$test"]
          allow:
            - $gostd
            - github.com/warren/warren/internal/
            - github.com/warren/warren/superstream
        engine:
          files: ["**/internal/engine/*.go", "!$test"]
          deny:
            - { pkg: github.com/warren/warren/producer, desc: imports point down }
            - { pkg: github.com/warren/warren/consumer, desc: imports point down }
        # The rules of growth know nothing of the producers and consumers that follow them.
        growth:
          list-mode: strict
          files: ["**/internal/growth/*.go", "!$test"]
          allow:
            - $gostd
            - golang.org/x/sync
            - github.com/warren/warren/internal/conn
            - github.com/warren/warren/internal/note
            - github.com/warren/warren/internal/wire
            - github.com/warren/warren/superstream$
        sac:
          list-mode: strict
          files: ["**/sac/*.go", "!$test"]
          allow: [math/rand/v2, slices, time]
        topology:
          files: ["**/topology/*.go", "!$test"]
          deny:
            - { pkg: github.com/warren/warren/producer, desc: imports point down }
            - { pkg: github.com/warren/warren/internal/engine, desc: imports point down }
            - { pkg: github.com/warren/warren/sac, desc: imports point down }
        partition:
          files: ["**/partition/*.go", "!$test"]
          deny:
            - { pkg: github.com/warren/warren/producer, desc: imports point down }
            - { pkg: github.com/warren/warren/internal/engine, desc: imports point down }
            - { pkg: github.com/warren/warren/sac, desc: imports point down }
            - { pkg: github.com/warren/warren/topology, desc: imports point down }
            - { pkg: github.com/warren/warren/internal/conn, desc: imports point down }
        superstream:
          files: ["**/superstream/*.go", "!$test"]
          deny:
            - { pkg: github.com/warren/warren/producer, desc: imports point down }
            - { pkg: github.com/warren/warren/internal/engine, desc: imports point down }
            - { pkg: github.com/warren/warren/sac, desc: imports point down }
            - { pkg: github.com/warren/warren/topology, desc: imports point down }
            - { pkg: github.com/warren/warren/partition, desc: imports point down }
            - { pkg: github.com/warren/warren/codec, desc: imports point down }
        plumbing:
          files: ["**/internal/{amqp10,conn,wire}/*.go", "!$test"]
          deny:
            - { pkg: github.com/warren/warren/producer, desc: imports point down }
            - { pkg: github.com/warren/warren/internal/engine, desc: imports point down }
            - { pkg: github.com/warren/warren/sac, desc: imports point down }
            - { pkg: github.com/warren/warren/topology, desc: imports point down }
            - { pkg: github.com/warren/warren/partition, desc: imports point down }
            - { pkg: github.com/warren/warren/codec, desc: imports point down }
            - { pkg: github.com/warren/warren/superstream, desc: imports point down }
        encoding:
          files: ["**/internal/{amqp10,wire}/*.go", "!$test"]
          deny:
            - { pkg: github.com/warren/warren/internal/conn, desc: imports point down }
        # The fake links no module that the core does not, and knows nothing of the client.
        fakecluster:
          list-mode: strict
          files: ["**/fakecluster/**", "!$test"]
          allow:
            - $gostd
            - github.com/warren/warren/fakecluster
            - github.com/warren/warren/internal/errs
            - github.com/warren/warren/internal/wire
            - github.com/warren/warren/superstream$
        brokertest:
          list-mode: strict
          files: ["**/brokertest/**", "!$test"]
          allow:
            - $gostd
            - github.com/gofrs/flock
            - github.com/moby/moby/api
            - github.com/testcontainers
            - golang.org/x/sync
            - github.com/warren/warren/brokertest
