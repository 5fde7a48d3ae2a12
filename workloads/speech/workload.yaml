# Which runtime should transcribe voice messages?
name: speech
task: automatic-speech-recognition
model:
  id: openai/whisper-tiny
dataset:
  path: data/clips.csv
  input: audio
  label: text
prices: prices.yaml

demand:
  daily_requests: 1000000
  peak_rps: 30
  growth_per_year: 0.2

# Write these before you measure. The record shows any later change.
gates:
  quality: {metric: wer, max: 0.25}
  latency_ms: {p95: 4000}
  max_error_rate: 0.02

costs:
  discounting: monthly  # applies once you state a discount_rate
  electricity_per_kwh: 0.22

candidates:
  - {name: ort-fp32, target: onnxruntime, offers: [rented, owned]}
  - {name: torch-fp32, target: torch, offers: [rented, owned]}
