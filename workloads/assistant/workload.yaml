# Should a support assistant with tools be self-hosted, or sent to a hosted API? The model and the
# requests are tiny, so that two cores can finish the trial.
name: assistant
task: text-generation
model:
  id: HuggingFaceTB/SmolLM2-135M-Instruct
  revision: main
  max_length: 320  # the longest context: prompt and answer together
dataset:
  path: data/questions.jsonl
  input: messages  # each row's tools go with them
  label: expected
generation:
  requests: data/requests.jsonl  # the load. Rates count its turns
  chat_template: tools.jinja
  answer_tokens: 40  # at most, of each reply that is scored
prices: prices.yaml

demand:
  daily_requests: 200000
  peak_rps: 5
  growth_per_year: 0.2

# Write these before you measure. The record shows any later change.
gates:
  quality:  # limits on the score itself, which any model can be held to
    - {metric: tool_calls, min: 0.7}
    - {name: arguments, metric: json_schema, min: 0.8}
  ttft_ms: {p50: 700}  # a median, which few requests settle. A real service bounds p95 or p99
  max_error_rate: 0.2

faults:
  - kind: overload  # a hosted API has no replica that we could kill

costs:
  discounting: monthly  # applies once you state a discount_rate
  engineer_day: 700

candidates:
  - name: llama-q8  # needs llama-server on PATH
    target: llama.cpp
    precision: int8
    settings: {flash_attention: false, kv_cache_type: f32}  # quicker with conda-forge's build
    offers: [rented]
    effort: {porting_days: 3, operations_days_per_month: 0.5}
  - name: api
    target: endpoint
    model: {id: stand-in}  # another model: it counts its own tokens, and ends its own answers
    offers: [hosted]
    settings:  # for a real one, give url and api_key_env in place of the last two
      model: stand-in
      command: python3 stand_in.py {port}
      stand_in: true
    effort: {porting_days: 1}
