stages:
  evaluate:
    # Exit code 3 is a finished run with no winner, whose metrics DVC should keep.
    cmd: chiptrial run ${workload} --profile ${profile} || test $? -eq 3
    # List every file that the workload names. After a change on the Hub: dvc repro --force
    deps:
      - ${workload}
      - prices.yaml
      - data
    params:
      - params.yaml:
    metrics:
      - decisions/metrics.json:
          cache: false
    outs:
      - decisions/inputs.json:
          cache: false
      - decisions/cost.json:
          cache: false
      - decisions/latency.json:
          cache: false
# The demand and prices of each run, as columns of `dvc exp show`.
params:
  - decisions/inputs.json
plots:
  - decisions/cost.json:
      template: bar_horizontal
      title: Cost at forecast demand
      x: cost
      y: option
  - decisions/latency.json:
      template: bar_horizontal
      title: Latency
      x: ms
      y: candidate
