# Which runtime should embed texts for a search service?
name: embedding
task: embedding
model:
  id: sentence-transformers/all-MiniLM-L6-v2  # pooled and cut as its own files say
dataset:
  path: data/pairs.csv
  input: [first, second]
  label: score
prices: prices.yaml

demand:
  daily_requests: 200000000
  peak_rps: 6000
  growth_per_year: 0.2

# Write these before you measure. The record shows any later change.
gates:
  quality:
    - {name: similarity, metric: spearman, min_of_reference: 0.97}
    - name: retrieval
      metric: recall
      k: 5
      min_of_reference: 0.9
      dataset: {path: data/questions.csv, input: question, label: answer}
  latency_ms: {p95: 300}
  max_error_rate: 0.01

costs:
  discounting: monthly  # applies once you state a discount_rate
  electricity_per_kwh: 0.22
  engineer_day: 700

candidates:
  - name: ort-fp32
    target: onnxruntime
    offers: [rented, owned]
    effort: {porting_days: 4}
  - name: ort-int8
    target: onnxruntime
    precision: int8
    offers: [rented, owned]
    effort: {porting_days: 7}
