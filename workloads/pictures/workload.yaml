# Which runtime should answer questions about images? This model cuts each image into 13 tiles,
# which take one core about half a minute: use a host with many cores, or add a GPU's candidate.
name: pictures
task: image-text-to-text
model:
  id: HuggingFaceTB/SmolVLM-256M-Instruct
  revision: main
dataset:
  path: data/questions.csv
  input: [image, question]  # the path of a file, and then any columns of text
  label: answer
generation:
  output_tokens: 4  # of each request under load
  answer_tokens: 8  # at most, of each reply that is scored
prices: prices.yaml

demand:
  daily_requests: 50000
  peak_rps: 2
  growth_per_year: 0.2

# Write these before you measure. The record shows any later change.
gates:
  quality: {metric: exact_match, min_of_reference: 0.8}
  ttft_ms: {p50: 60000}  # medians, which few requests settle. A real service bounds p95 or p99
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

timeouts: {request_s: 600}
