# These prices are illustrative. Put your own quotes here.
currency: USD
as_of: 2026-12-01
offers:
  - id: rented
    source: illustrative
    region: us-east-1
    accelerator: H100 SXM
    devices: 8
    rent:
      hourly: 32
      autoscale: true
      price_change_per_year: -0.25  # remove this to see what flat rents would choose
      commitments:
        - {months: 12, hourly: 24}
        - {months: 36, upfront: 260000, hourly: 9}

  - &node
    id: bought
    source: illustrative
    region: on-prem
    accelerator: H100 SXM
    devices: 8
    lead_time_days: 90
    own: &bought
      purchase: 280000
      support_per_year: 0.05
      useful_life_years: 5
      resale_share: 0.05
      setup: 20000
      power_w: 10200
      idle_power_w: 2500
      colocation_per_kw_month: 150
      bridge_hourly: 32  # a rented stand-in until the nodes arrive

  - <<: *node
    id: financed
    own: {<<: *bought, financing_rate: 0.07}

  - <<: *node
    id: mixed  # as many as pay for themselves, and the rest by the hour
    own: {<<: *bought, bridge_hourly: null, burst_to: rented}

  - <<: *node
    id: leased
    own:
      lease: {monthly: 9800, months: 36, buyout: 30000}
      setup: 20000
      power_w: 10200
      idle_power_w: 2500
      colocation_per_kw_month: 150
      bridge_hourly: 32
