# A reusable workflow: profiles the base and the change of a pull request, and fails on a regression. See docs/ci.md.
name: whyslow

on:
  workflow_call:
    inputs:
      whyslow-repository:
        description: Where whyslow's source is, as OWNER/NAME
        type: string
        required: true
      whyslow-ref:
        description: Its tag or commit
        type: string
        required: true
      setup:
        description: Shell commands that run once, such as to install compilers
        type: string
        default: ""
      benchmark:
        description: Shell commands that build one revision and run its benchmarks, each as `profile PROGRAM ARGS`
        type: string
        required: true
      limits:
        description: One METRIC=LIMIT or METRIC@REGION=LIMIT on each line
        type: string
        default: instructions@*=1%
      artifact:
        description: The name under which the page, the summary and the profiles are attached
        type: string
        default: whyslow

permissions:
  contents: read

jobs:
  compare:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with:
          path: project
          fetch-depth: 2
          persist-credentials: false
      - id: source
        uses: actions/checkout@v5
        with:
          repository: ${{ inputs.whyslow-repository }}
          ref: ${{ inputs.whyslow-ref }}
          path: whyslow
          persist-credentials: false
      - id: cache
        uses: actions/cache@v4
        with:
          path: whyslow/target/release/whyslow
          key: whyslow-${{ runner.os }}-${{ runner.arch }}-${{ steps.source.outputs.commit }}
      - name: Build whyslow
        if: steps.cache.outputs.cache-hit != 'true'
        working-directory: whyslow
        run: cargo build --locked --release --package whyslow
      - name: Set up
        working-directory: project
        env:
          SETUP: ${{ inputs.setup }}
        run: bash -eo pipefail -c "$SETUP"
      # A pull request is checked out merged into its base, which is thus the first parent.
      - name: Profile the base and the change
        working-directory: project
        env:
          BENCHMARK: ${{ inputs.benchmark }}
          LIMITS: ${{ inputs.limits }}
        run: |
          export PATH="$GITHUB_WORKSPACE/whyslow/target/release:$PATH"
          ../whyslow/scripts/compare-revisions HEAD^ HEAD ../results "$BENCHMARK" "$LIMITS"
      - name: Show the summary
        if: ${{ !cancelled() && hashFiles('results/summary.md') != '' }}
        run: cat results/summary.md >> "$GITHUB_STEP_SUMMARY"
      - name: Attach the page
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: ${{ inputs.artifact }}
          path: results
