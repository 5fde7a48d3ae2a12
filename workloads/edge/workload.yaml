# Which runtime and which box should read customers' comments in each of 800 shop kiosks?
# A trial measures the host that it runs on: use `chiptrial measure` on the box itself.
name: edge
kind: edge
task: text-classification
model:
  id: distilbert/distilbert-base-uncased-finetuned-sst-2-english
dataset:
  path: data/reviews.csv
  input: text
  label: label
prices: prices.yaml

demand:
  devices: 800
  daily_requests_per_device: 20000
  growth_per_year: 0.1      # of the fleet
  replaced_per_year: 0.04
  streams: 4                # inputs in one multi-stream query

# Write these before you measure. The record shows any later change.
gates:
  quality: {metric: accuracy, min_of_reference: 0.95}
  edge:
    single_stream_ms: 100   # p90
    multi_stream_ms: 600    # p99
    min_sustained_share: 0.6
    max_memory_mb: 1000
    max_power_w: 20         # from a meter if this host has one, else the offer's power_w

costs:
  discounting: monthly  # applies once you state a discount_rate
  electricity_per_kwh: 0.22
  engineer_day: 700

candidates:
  - name: ort-fp32
    target: onnxruntime
    offers: [fanless, mini-pc]
    effort: {porting_days: 4, operations_days_per_month: 1}
  - name: ort-int8
    target: onnxruntime
    precision: int8
    offers: [fanless, mini-pc]
    effort: {porting_days: 7, operations_days_per_month: 1}
