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
  - id: owned
    source: illustrative
    region: on-prem
    cores: 2
    memory_gb: 8
    lead_time_days: 30
    own: {purchase: 700, power_w: 60, idle_power_w: 20, rack_per_node_month: 12}
