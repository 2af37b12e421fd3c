name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Allow user namespaces, which Ubuntu forbids and bwrap needs
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - name: Put the runner's Chrome where the tests look, since Ubuntu's Chromium is a snap
        run: sudo ln -sf "$(command -v google-chrome)" /usr/bin/chromium
      - name: Test as root, and again as an ordinary user
        run: sudo env CI=true "PATH=$PATH" "RUSTUP_HOME=$HOME/.rustup" cargo xtask test

  macos:
    runs-on: macos-15
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: plutil -lint launchd/pinfold.plist
      - run: cargo clippy --package pinfold --all-targets --locked -- --deny warnings
      - run: cargo test --package pinfold --locked --no-fail-fast
      - name: Drive the real agent CLIs against the scripted model
        if: ${{ !cancelled() }}
        run: cargo test --package pinfold --locked --test seatbelt -- --ignored --test-threads=2
      - name: Show what Seatbelt refused
        if: failure()
        run: /usr/bin/log show --last 30m --style compact --predicate 'sender == "Sandbox"'
