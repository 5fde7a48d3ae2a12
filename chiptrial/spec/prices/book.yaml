# List prices for Linux, all second-hand. `source` says what kind of rate each is, and
# docs/reference/imports.md what each was checked against.
# `cores` are physical: half the vCPUs, except on Graviton.
# A Google GPU price includes its host.
currency: USD
offers:
  - id: gcp-n2-standard-16-us-central1
    source: SkyPilot catalog for GCP, on-demand rate, anycloud-sh/catalog@62ff0a987e0c
    as_of: 2026-05-20
    basis: quoted
    region: us-central1
    instance: n2-standard-16
    cores: 8
    memory_gb: 64
    rent: {hourly: 0.77694}
  - id: gcp-c3-standard-22-us-central1
    source: SkyPilot catalog for GCP, on-demand rate, anycloud-sh/catalog@62ff0a987e0c
    as_of: 2026-05-20
    basis: quoted
    region: us-central1
    instance: c3-standard-22
    cores: 11
    memory_gb: 88
    rent: {hourly: 1.10884}
  - id: gcp-n1-standard-8-1xt4-us-central1
    source: SkyPilot catalog for GCP, on-demand rate, anycloud-sh/catalog@62ff0a987e0c
    as_of: 2026-05-20
    basis: quoted
    region: us-central1
    instance: n1-standard-8-1xt4
    cores: 4
    accelerator: T4
    devices: 1
    memory_gb: 30
    device_memory_gb: 16
    rent: {hourly: 0.73}
  - id: gcp-g2-standard-4-us-central1
    source: SkyPilot catalog for GCP, on-demand rate, anycloud-sh/catalog@62ff0a987e0c
    as_of: 2026-05-20
    basis: quoted
    region: us-central1
    instance: g2-standard-4
    cores: 2
    accelerator: L4
    devices: 1
    memory_gb: 16
    device_memory_gb: 24
    rent: {hourly: 0.70683}
  - id: gcp-a2-highgpu-1g-us-central1
    source: SkyPilot catalog for GCP, on-demand rate, anycloud-sh/catalog@62ff0a987e0c
    as_of: 2026-05-20
    basis: quoted
    region: us-central1
    instance: a2-highgpu-1g
    cores: 6
    accelerator: A100 SXM 40GB
    devices: 1
    memory_gb: 85
    device_memory_gb: 40
    rent: {hourly: 3.67339}
  - id: gcp-a3-highgpu-8g-us-central1
    source: SkyPilot catalog for GCP, on-demand rate, anycloud-sh/catalog@62ff0a987e0c
    as_of: 2026-05-20
    basis: quoted
    region: us-central1
    instance: a3-highgpu-8g
    cores: 104
    accelerator: H100 SXM
    devices: 8
    memory_gb: 1872
    device_memory_gb: 80
    notes:
      - hourly is 9.46006 for the host plus 78.37241 for the GPUs, without the local SSDs
      - the GPUs' price is us-east4's, since the catalog has a queued-start rate for us-central1
    rent: {hourly: 87.83247}
  - id: gcp-tpu-v5litepod-1-us-central1
    source: SkyPilot catalog for GCP, on-demand rate, anycloud-sh/catalog@62ff0a987e0c
    as_of: 2026-05-20
    basis: quoted
    region: us-central1
    instance: tpu-v5litepod-1
    accelerator: TPU v5e
    devices: 1
    rent: {hourly: 1.2}
  - id: gcp-tpu-v5p-8-us-central1
    source: SkyPilot catalog for GCP, on-demand rate, anycloud-sh/catalog@62ff0a987e0c
    as_of: 2026-05-20
    basis: quoted
    region: us-central1
    instance: tpu-v5p-8
    accelerator: TPU v5p
    devices: 4
    rent: {hourly: 16.8}
  - id: gcp-tpu-v6e-4-us-central1
    source: SkyPilot catalog for GCP, on-demand rate, anycloud-sh/catalog@62ff0a987e0c
    as_of: 2026-05-20
    basis: quoted
    region: us-central1
    instance: tpu-v6e-4
    accelerator: TPU v6e
    devices: 4
    rent: {hourly: 10.8}
  - id: lambda-gpu_1x_a10-us-east-1
    source: SkyPilot catalog for Lambda, on-demand rate, anycloud-sh/catalog@4c0610266db3
    as_of: 2026-05-07
    basis: quoted
    region: us-east-1
    instance: gpu_1x_a10
    cores: 15
    accelerator: A10
    devices: 1
    memory_gb: 200
    device_memory_gb: 24
    rent: {hourly: 1.29}
  - id: lambda-gpu_1x_h100_sxm5-us-east-1
    source: SkyPilot catalog for Lambda, on-demand rate, anycloud-sh/catalog@4c0610266db3
    as_of: 2026-05-07
    basis: quoted
    region: us-east-1
    instance: gpu_1x_h100_sxm5
    cores: 13
    accelerator: H100 SXM
    devices: 1
    memory_gb: 225
    device_memory_gb: 80
    rent: {hourly: 4.29}
  - id: lambda-gpu_1x_b200_sxm6-us-east-1
    source: SkyPilot catalog for Lambda, on-demand rate, anycloud-sh/catalog@4c0610266db3
    as_of: 2026-05-07
    basis: quoted
    region: us-east-1
    instance: gpu_1x_b200_sxm6
    cores: 13
    accelerator: B200 SXM
    devices: 1
    memory_gb: 360
    device_memory_gb: 180
    rent: {hourly: 6.99}
  - id: aws-m8g.xlarge-us-east-1
    source: Karpenter's copy of the AWS Price List, on-demand rate, aws/karpenter-provider-aws@031e72b60996
    as_of: 2026-01-19
    basis: quoted
    region: us-east-1
    instance: m8g.xlarge
    cores: 4
    memory_gb: 16
    rent: {hourly: 0.17952}
  - id: aws-g5.2xlarge-us-east-1
    source: Karpenter's copy of the AWS Price List, on-demand rate, aws/karpenter-provider-aws@031e72b60996
    as_of: 2026-01-19
    basis: quoted
    region: us-east-1
    instance: g5.2xlarge
    cores: 4
    accelerator: A10G
    devices: 1
    memory_gb: 32
    device_memory_gb: 22.4
    rent: {hourly: 1.212}
  - id: aws-g6.xlarge-us-east-1
    source: Karpenter's copy of the AWS Price List, on-demand rate, aws/karpenter-provider-aws@031e72b60996
    as_of: 2026-01-19
    basis: quoted
    region: us-east-1
    instance: g6.xlarge
    cores: 2
    accelerator: L4
    devices: 1
    memory_gb: 16
    device_memory_gb: 22.4
    rent: {hourly: 0.8048}
  - id: aws-g6e.xlarge-us-east-1
    source: Karpenter's copy of the AWS Price List, on-demand rate, aws/karpenter-provider-aws@031e72b60996
    as_of: 2026-01-19
    basis: quoted
    region: us-east-1
    instance: g6e.xlarge
    cores: 2
    accelerator: L40S
    devices: 1
    memory_gb: 32
    device_memory_gb: 44.7
    rent: {hourly: 1.861}
  - id: aws-g6e.12xlarge-us-east-1
    source: Karpenter's copy of the AWS Price List, on-demand rate, aws/karpenter-provider-aws@031e72b60996
    as_of: 2026-01-19
    basis: quoted
    region: us-east-1
    instance: g6e.12xlarge
    cores: 24
    accelerator: L40S
    devices: 4
    memory_gb: 384
    device_memory_gb: 44.7
    rent: {hourly: 10.49264}
  - id: aws-p5.4xlarge-us-east-1
    source: Karpenter's copy of the AWS Price List, on-demand rate, aws/karpenter-provider-aws@031e72b60996
    as_of: 2026-01-19
    basis: quoted
    region: us-east-1
    instance: p5.4xlarge
    cores: 8
    accelerator: H100 SXM
    devices: 1
    memory_gb: 256
    device_memory_gb: 80
    rent: {hourly: 6.88}
  - id: aws-p5en.48xlarge-us-east-1
    source: Karpenter's copy of the AWS Price List, on-demand rate, aws/karpenter-provider-aws@031e72b60996
    as_of: 2026-01-19
    basis: quoted
    region: us-east-1
    instance: p5en.48xlarge
    cores: 96
    accelerator: H200 SXM
    devices: 8
    memory_gb: 2048
    device_memory_gb: 141
    rent: {hourly: 63.296}
  - id: aws-inf2.xlarge-us-east-1
    source: Karpenter's copy of the AWS Price List, on-demand rate, aws/karpenter-provider-aws@031e72b60996
    as_of: 2026-01-19
    basis: quoted
    region: us-east-1
    instance: inf2.xlarge
    cores: 2
    accelerator: Inferentia2
    devices: 1
    memory_gb: 16
    rent: {hourly: 0.7582}
  - id: aws-inf2.48xlarge-us-east-1
    source: Karpenter's copy of the AWS Price List, on-demand rate, aws/karpenter-provider-aws@031e72b60996
    as_of: 2026-01-19
    basis: quoted
    region: us-east-1
    instance: inf2.48xlarge
    cores: 96
    accelerator: Inferentia2
    devices: 12
    memory_gb: 768
    rent: {hourly: 12.98127}
  - id: aws-trn1.2xlarge-us-east-1
    source: Karpenter's copy of the AWS Price List, on-demand rate, aws/karpenter-provider-aws@031e72b60996
    as_of: 2026-01-19
    basis: quoted
    region: us-east-1
    instance: trn1.2xlarge
    cores: 4
    accelerator: Trainium
    devices: 1
    memory_gb: 32
    rent: {hourly: 1.34375}
  - id: aws-trn1.32xlarge-us-east-1
    source: Karpenter's copy of the AWS Price List, on-demand rate, aws/karpenter-provider-aws@031e72b60996
    as_of: 2026-01-19
    basis: quoted
    region: us-east-1
    instance: trn1.32xlarge
    cores: 64
    accelerator: Trainium
    devices: 16
    memory_gb: 512
    rent: {hourly: 21.5}
  - id: aws-trn2.48xlarge-us-east-2
    source: a third party's reading of aws.amazon.com/ec2/capacityblocks/pricing, Capacity Blocks rate
    as_of: 2026-10-04
    basis: assumed
    region: us-east-2
    instance: trn2.48xlarge
    cores: 96
    accelerator: Trainium2
    devices: 16
    memory_gb: 2048
    notes:
      - AWS lists no on-demand price. A Capacity Block is booked ahead, and paid for whether used or not
    rent: {hourly: 35.7608}
  - id: azure-nd96isr_mi300x_v5-eastus2
    source: SkyPilot catalog for Azure, on-demand rate, anycloud-sh/catalog@62ff0a987e0c
    as_of: 2026-05-20
    basis: quoted
    region: eastus2
    instance: Standard_ND96isr_MI300X_v5
    cores: 48
    accelerator: MI300X
    devices: 8
    memory_gb: 1850
    device_memory_gb: 192
    rent: {hourly: 48}
