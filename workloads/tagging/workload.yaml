# Which runtime should find the names in support tickets?
name: tagging
task: token-classification
model:
  id: dslim/bert-base-NER
dataset:
  path: data/sentences.conll
  input: tokens
  label: tags
prices: prices.yaml

demand:
  daily_requests: 20000000
  peak_rps: 600
  growth_per_year: 0.2

# Write these before you measure. The record shows any later change.
gates:
  quality: {metric: f1, min_of_reference: 0.95}
  latency_ms: {p95: 1000}
  max_error_rate: 0.02

costs:
  discounting: monthly  # applies once you state a discount_rate
  electricity_per_kwh: 0.22

candidates:
  - {name: ort-fp32, target: onnxruntime, offers: [rented, owned]}
  - {name: torch-fp32, target: torch, offers: [rented, owned]}
