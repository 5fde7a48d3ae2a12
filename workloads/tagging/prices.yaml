# Illustrative figures, not quotes. `chiptrial prices import` reads real price lists.
currency: USD
as_of: 2026-12-01
offers:
  - id: rented
    source: illustrative
    region: eu-central-1
    cores: 8
    rent: {hourly: 0.41, reserved_hourly: 0.22, autoscale: true, storage_per_node_month: 5}
  - id: owned
    source: illustrative
    region: on-prem
    cores: 8
    lead_time_days: 30
    own: {purchase: 3100, power_w: 180, idle_power_w: 65, rack_per_node_month: 40, support_per_year: 0.1}
