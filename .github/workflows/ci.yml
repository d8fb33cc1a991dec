name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-go@v5
        with:
          go-version-file: go.mod
      # With it on PATH, the tests do not use Docker.
      - name: Install RabbitMQ
        run: |
          "$CONDA/bin/conda" create --yes --quiet --prefix "$RUNNER_TEMP/rabbitmq" --override-channels --channel conda-forge rabbitmq-server=4.2.5
          printf '%s\n' "$RUNNER_TEMP/rabbitmq/bin" "$RUNNER_TEMP/rabbitmq/lib/rabbitmq/sbin" >>"$GITHUB_PATH"
      - run: .ci/run
