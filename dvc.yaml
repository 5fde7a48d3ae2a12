stages:
  evaluate:
    # Exit code 3 is a finished run with no winner, whose metrics DVC should keep.
    cmd: PATH="$PATH:.venv/bin" chiptrial run ${workload} --profile ${profile} || test $? -eq 3
    deps:
      - ${workload}
      - workloads/sentiment/prices.yaml
      - workloads/sentiment/data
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
