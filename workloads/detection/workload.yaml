# Which runtime should find signs in street pictures?
name: detection
task: object-detection
model:
  id: facebook/detr-resnet-50
dataset:
  path: data/instances.json
  input: image
  label: annotations
prices: prices.yaml

demand:
  daily_requests: 200000
  peak_rps: 6
  growth_per_year: 0.2

# Write these before you measure. The record shows any later change.
gates:
  quality: {metric: map, min_of_reference: 0.9}
  latency_ms: {p95: 10000}
  max_error_rate: 0.02

costs:
  discounting: monthly  # applies once you state a discount_rate
  electricity_per_kwh: 0.22

candidates:
  - {name: ort-fp32, target: onnxruntime, offers: [rented, owned]}
  - {name: torch-fp32, target: torch, offers: [rented, owned]}
