# Which runtime should translate short sentences on CPUs?
name: translation
task: translation
model:
  id: google-t5/t5-small
  revision: main
dataset:
  path: data/sentences.csv
  input: english
  label: german
generation:
  source_language: en
  target_language: de  # its config also has fr and ro
  output_tokens: 8  # of each request under load
  answer_tokens: 32  # at most, of each reply that is scored
prices: prices.yaml

demand:
  daily_requests: 2500000
  peak_rps: 40
  growth_per_year: 0.2

# Write these before you measure. The record shows any later change.
gates:
  quality: {metric: chrf, min_of_reference: 0.9}
  ttft_ms: {p50: 1000}  # medians, which few requests settle. A real service bounds p95 or p99
  tpot_ms: {p50: 500}
  max_error_rate: 0.05

costs:
  discounting: monthly  # applies once you state a discount_rate
  electricity_per_kwh: 0.22
  engineer_day: 700

candidates:
  - name: torch-fp32
    target: torch
    precision: fp32
    offers: [rented, owned]
  - name: onnxruntime-fp32
    target: onnxruntime
    precision: fp32
    offers: [rented, owned]
  - name: onnxruntime-int8
    target: onnxruntime
    precision: int8
    offers: [rented, owned]
