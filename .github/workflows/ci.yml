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
    name: ${{ matrix.name }}
    runs-on: ubuntu-latest
    timeout-minutes: 40
    strategy:
      fail-fast: false
      matrix:
        include:
          - { name: lint and tests, python: "3.11", command: .ci/run }
          - { name: newest Python, python: "3.14", command: make test-all }
          - { name: oldest, python: "3.10", command: make test-oldest }
          - { name: installs, python: "3.11", command: make test-installs }
    steps:
      - uses: actions/checkout@v4
        with:
          # pip cannot install from a shallow clone.
          fetch-depth: 0
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
          cache: pip
          cache-dependency-path: pyproject.toml
      - run: ${{ matrix.command }}
