# Five nodes of 8 × H100 for five years: rent them, buy them, or some of each? This needs no hardware:
#   chiptrial cost workload.yaml --capacity h100=25 --xlsx cost.xlsx
# The 25 requests a second on each device are a guess, which a trial would replace.
name: gpu-fleet
task: text-generation
model:
  id: Qwen/Qwen2.5-7B-Instruct
  revision: main
  max_length: 8192
dataset:
  path: data/problems.csv
  input: question
  label: answer
reference: h100
prices: prices.yaml

demand:
  daily_requests: 28800000
  peak_rps: 640  # four nodes at 80%, and a spare
  hourly_profile: [2, 2, 2, 2, 2, 2, 2, 4, 4, 6, 8, 8, 8, 8, 6, 6, 6, 4, 4, 4, 4, 2, 2, 2]

gates:
  preset: mlperf-8b-server

costs:
  years: 5
  discount_rate: 0.08
  discounting: monthly
  electricity_per_kwh: 0.12
  engineer_day: 800

candidates:
  - name: h100
    target: vllm
    device: cuda
    accelerator: H100 SXM
    precision: bf16
    offers: [rented, bought, financed, leased, mixed]
    effort: {porting_days: 2}
