# Illustrative figures, not quotes. `chiptrial prices import` reads real price lists.
currency: USD
as_of: 2026-12-01
offers:
  - id: rented
    source: illustrative
    region: eu-central-1
    cores: 2
    memory_gb: 8
    rent: {hourly: 0.10, reserved_hourly: 0.06, autoscale: true}
  - id: hosted
    source: illustrative
    region: eu-central-1
    api:
      input_per_million_tokens: 2.5
      cached_input_per_million_tokens: 0.25
      output_per_million_tokens: 10
