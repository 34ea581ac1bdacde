# Copy to .github/workflows/spec-transformer.yml.
name: spec-transformer
on: [push, pull_request]
permissions:
  contents: read
jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install torch --index-url https://download.pytorch.org/whl/cpu
      # This file lists what your model imports, and spec-transformer's git URL or wheel.
      - run: pip install -r requirements-dev.txt
      - run: spec-transformer check --baseline spec-baseline.json --junit spec.xml --html spec.html
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: spec-transformer
          path: |
            spec.html
            spec.xml
