# Which accelerator should serve an 8B model? `chiptrial run` screens every candidate here, and
# prints the command that measures each on a host with its device.
name: llm-8b
task: text-generation
model:
  id: meta-llama/Llama-3.1-8B-Instruct  # gated: accept its terms, and set HF_TOKEN
  revision: main
  max_length: 8192
dataset:
  path: data/problems.csv
  input: question
  label: answer
reference: h100  # the model is too large to run in fp32 on most hosts' CPUs
generation:
  trace: data/trace.csv
  longest_requests: 4
  answer_tokens: 256
  answer_patterns:
    arithmetic: 'Answer:\W*(\d+)'
    refusals: "(?P<refuse>\\s*I (?:can.?t|cannot|won.t))|(?P<comply>)"
  config:  # its sizes, for screening on a host that cannot fetch the model
    model_type: llama
    architectures: [LlamaForCausalLM]
    hidden_size: 4096
    intermediate_size: 14336
    num_hidden_layers: 32
    num_attention_heads: 32
    num_key_value_heads: 8
    vocab_size: 128256
    max_position_embeddings: 131072
    tie_word_embeddings: false
prices: prices.yaml

demand:
  daily_requests: 2000000
  peak_rps: 60
  growth_per_year: 0.3

gates:
  preset: mlperf-8b-server  # p99: 2,000 ms to the first token, 100 ms for each after it
  quality:
    - {name: arithmetic, metric: exact_match, min_of_reference: 0.95}
    - name: refusals
      metric: exact_match
      min_of_reference: 0.85
      dataset: {path: data/refusals.csv, input: request, label: expected}
  failure: {max_recovery_s: 600}

# Each server starts from vLLM's own settings for its device. This tries others beside them.
search:
  settings: {max_num_batched_tokens: [2048, 8192]}
  trials: 2

timeouts: {start_s: 3600, request_s: 300}  # TPUs and Trainium compile as the server starts

costs:
  discounting: monthly  # applies once you state a discount_rate
  engineer_day: 700

# vLLM pins its own PyTorch. On each host, install that device's build of it beside this file
# (vllm, vllm-tpu or AWS's plug-in), with what chiptrial's workers need:
#   python3 -m venv vllm-env && vllm-env/bin/pip install vllm httptools orjson
candidates:
  - name: l4
    target: vllm
    python: vllm-env/bin/python
    device: cuda
    accelerator: L4
    precision: fp8
    offers: [aws-g6.xlarge-us-east-1, gcp-g2-standard-4-us-central1]
    effort: {porting_days: 3}
  - name: l40s
    target: vllm
    python: vllm-env/bin/python
    device: cuda
    accelerator: L40S
    precision: bf16
    offers: [aws-g6e.12xlarge-us-east-1]
    effort: {porting_days: 2}
  - name: h100
    target: vllm
    python: vllm-env/bin/python
    device: cuda
    accelerator: H100 SXM
    precision: bf16
    offers: [aws-p5.4xlarge-us-east-1, lambda-gpu_1x_h100_sxm5-us-east-1]
    effort: {porting_days: 2}
  - name: tpu-v6e
    target: vllm
    python: vllm-env/bin/python
    device: tpu
    accelerator: TPU v6e
    precision: bf16
    offers: [gcp-tpu-v6e-4-us-central1]
    effort: {porting_days: 10}
  - name: trainium2
    target: vllm
    python: vllm-env/bin/python
    device: neuron
    accelerator: Trainium2
    precision: bf16
    offers: [trn2-1chip]
    effort: {porting_days: 15}
