name: Same bits on every system

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  golden:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, ubuntu-24.04-arm, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: python -m pip install . pytest
      - name: Golden digests of SmolLM2-135M-Instruct
        run: python -m pytest tests/test_golden.py
      - name: Every path on this machine
        if: ${{ !cancelled() }}
        run: samebits verify
