name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: constraints.txt
      - run: bash .ci/run

  # Making a voice and speaking with it, by the README's commands.
  main-job:
    strategy:
      fail-fast: false
      matrix:
        os: [windows-latest, macos-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 40
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: constraints.txt
      - if: runner.os == 'macOS'
        run: brew install espeak-ng
      - if: runner.os == 'Windows'
        shell: pwsh
        run: |
          Invoke-WebRequest https://github.com/espeak-ng/espeak-ng/releases/download/1.52.0/espeak-ng.msi -OutFile espeak-ng.msi
          Start-Process msiexec -ArgumentList '/i espeak-ng.msi /qn' -Wait
      - run: python -m pip install --constraint constraints.txt ".[serve]" pytest pytest-xdist openai
      - name: Check, train, speak and export
        run: |
          vocable check aligned src/vocable/demo_data/sentences
          vocable train aligned --data src/vocable/demo_data/sentences --out runs/voice train.minutes=2
          vocable generate runs/voice --text "Hello there." --out hello.wav
          vocable export runs/voice --format piper --out runs/piper
      - name: Serve
        run: python -m pytest -q tests/serving/test_wyoming.py tests/serving/test_connections.py -k "not orpheus and not voxinstruct"
      - name: Speak from the light install
        run: |
          python -m venv light
          python=light/${{ runner.os == 'Windows' && 'Scripts' || 'bin' }}/python
          "$python" -m pip install ./speak
          "$python" -m vocable generate runs/voice --text "Hello there." --out light.wav
