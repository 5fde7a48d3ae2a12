"""The SkyPilot catalog: one `vms.csv` per cloud, one row per instance type and zone, in USD."""

import re
from dataclasses import dataclass, replace

from chiptrial.inputs.prices import aws, azure
from chiptrial.inputs.prices.rates import (
    NO_PRICE,
    PART_OF_A_DEVICE,
    UNKNOWN_ACCELERATOR,
    ListOrigin,
    Node,
    RateCollector,
    RentalRate,
    SkippedRowError,
    accelerator_name,
)
from chiptrial.inputs.tables import Row, TableReader, column_key
from chiptrial.spec.prices.clouds import cloud_of

COLUMNS = ("InstanceType", "AcceleratorName", "AcceleratorCount", "vCPUs", "Price", "Region")
_READ = (*COLUMNS, "MemoryGiB", "GpuInfo", "SpotPrice", "AvailabilityZone")

_GPU_OF_FAMILY = {
    "a2-highgpu": "A100",
    "a2-megagpu": "A100",
    "a2-ultragpu": "A100-80GB",
    "a3-highgpu": "H100",
    "a3-edgegpu": "H100",
    "a3-megagpu": "H100-MEGA",
    "a3-ultragpu": "H200",
    "a4-highgpu": "B200",
}
_L4S_OF_VCPUS = {24: 2, 48: 4, 96: 8}
_G4_GPU, _G4_VCPUS_PER_GPU = "RTXPRO6000", 48
# Google's regions charge within this of each other for a GPU on demand. Its queued-start rates
# (Dynamic Workload Scheduler), which the catalog can take for on-demand ones, are half or less.
_LEAST_SHARE_OF_DEAREST = 0.55
_GPUS_FOR_ANY_N1 = ("T4", "P4", "P100", "V100")
# The number in a slice's name counts chips or their two cores, by generation.
_TPUS = {"v2": ("v2", 2), "v3": ("v3", 2), "v4": ("v4", 2), "v5p": ("v5p", 2)}
_TPUS |= {"v5litepod": ("v5e", 1), "v6e": ("v6e", 1)}
# The catalog's price for a TPU v6e slice of any size in a zone with no published price.
_TPU_PLACEHOLDER = 700

_Key = tuple[str, str, str, int]  # region, zone, the host's or GPU's name, the number of GPUs


@dataclass(frozen=True, slots=True)
class _Price:
    hourly: float
    spot: float  # 0 when the list has none
    place: str
    doubt: str = ""  # why `hourly` may not be an on-demand price


def read(table: TableReader, origin: ListOrigin, collector: RateCollector) -> None:
    origin.title, origin.columns_read = "SkyPilot catalog", _READ
    origin.columns = dict.fromkeys(table.header)
    catalog = _Catalog(origin, collector)
    # Some copies of the Azure catalog leave the commas in their last column unquoted.
    loose_end = column_key(table.header[-1]) == "generation"
    collector.read_each(
        table.rows(problems=collector.bad_rows, loose_end=loose_end), catalog.add_row
    )
    catalog.finish()


def _hides_an_accelerator(node: Node) -> bool:
    if node.provider == "azure":
        return azure.is_accelerated(node.instance)
    return node.provider == "aws" and aws.is_accelerated(node.instance)


def _node(row: Row, provider: str) -> Node:
    instance, listed = row.text("InstanceType"), row.text("AcceleratorName")
    if listed and provider != "gcp":
        listed = accelerator_name(listed, provider, instance)
    count = row.number("AcceleratorCount")
    if listed and not count:
        raise row.problem("AcceleratorCount", f"does not say how many {listed}. Fill it in.")
    memory_mib = re.search(r"SizeInMiB\W+(\d+)", row.text("GpuInfo"))
    return Node(
        provider,
        instance,
        row.text("Region"),
        vcpus=row.number("vCPUs"),
        memory_gb=row.number("MemoryGiB"),
        accelerator=listed or None,
        devices=int(count) if listed and count else 1,
        device_memory_gb=round(int(memory_mib[1]) / 1024, 1) if memory_mib and listed else None,
    )


class _Catalog:
    """Google Cloud prices a host and its GPUs apart, so its rows wait until all have been seen."""

    def __init__(self, origin: ListOrigin, collector: RateCollector) -> None:
        self._origin, self._collector = origin, collector
        self._hosts: dict[_Key, tuple[Node, _Price]] = {}
        self._devices: dict[_Key, tuple[Node, _Price]] = {}
        self._dearest: dict[str, float] = {}  # one GPU's hourly price, in any region
        self._doubted: dict[str, set[str]] = {}  # regions, by accelerator

    def add_row(self, row: Row) -> None:
        # The file does not say whose it is.
        provider = cloud_of(row.word("InstanceType"), row.word("Region")) or ""
        instance = None if provider == "gcp" else row.required("InstanceType")
        if provider == "gcp" and (gpu := row.text("AcceleratorName")):
            each = (row.number("Price") or 0) / (row.number("AcceleratorCount") or 1)
            self._dearest[_chip(gpu)] = max(each, self._dearest.get(_chip(gpu), 0))
        self._collector.check_wanted(row.required("Region"), instance)
        price = _Price(row.number("Price") or 0, row.number("SpotPrice") or 0, row.place)
        node, zone = _node(row, provider), row.word("AvailabilityZone")
        # An A4 host is listed at zero, since its GPUs' price includes it.
        if not price.hourly and not (provider == "gcp" and node.instance.startswith("a4-")):
            raise SkippedRowError(NO_PRICE)
        if (row.number("AcceleratorCount") or 1) % 1:
            raise SkippedRowError(PART_OF_A_DEVICE)
        if provider != "gcp":
            self._add(node, price)
        elif node.instance:
            self._hosts[node.region, zone, node.instance, 0] = node, price
        else:
            self._devices[node.region, zone, node.accelerator or "", node.devices] = node, price

    def finish(self) -> None:
        """A GPU machine's price is its host's plus its GPUs' in the same zone."""
        self._collector.read_each(self._hosts, self._add_host)
        self._collector.read_each(self._devices, self._add_device)
        self._collector.warnings += [
            f"{self._origin.name}: the {gpu} in {', '.join(sorted(regions))} looks priced at a "
            "queued-start rate, about half of the on-demand one. Its offers are marked assumed. "
            "Check Google's own price."
            for gpu, regions in sorted(self._doubted.items())
        ]

    def _checked(self, gpus: Node, price: _Price) -> tuple[Node, _Price]:
        each, dearest = price.hourly / gpus.devices, self._dearest[_chip(gpus.accelerator or "")]
        if each < _LEAST_SHARE_OF_DEAREST * dearest:
            why = f"a GPU costs {each:.2f} an hour here and up to {dearest:.2f} in the same list"
        elif price.spot > price.hourly:
            why = "its GPUs cost less than they do on spot"
        else:
            return gpus, price
        self._doubted.setdefault(gpus.accelerator or "", set()).add(gpus.region)
        return gpus, replace(price, doubt=f"hourly may be a queued-start rate: {why}")

    def _add(self, node: Node, price: _Price) -> None:
        if not node.accelerator and _hides_an_accelerator(node):
            raise SkippedRowError(UNKNOWN_ACCELERATOR)
        rate = RentalRate(node, "hourly", price.hourly, "USD", self._origin, price.place)
        self._collector.add(replace(rate, note=price.doubt, is_doubtful=bool(price.doubt)))
        if price.spot:
            self._collector.add(replace(rate, term="spot_hourly", price=price.spot))

    def _add_host(self, key: _Key) -> None:
        (region, zone, name, _), (host, price) = key, self._hosts[key]
        self._collector.check_wanted(region, name)
        gpu, count = _built_in_gpus(host)
        if host.accelerator:
            host = replace(host, accelerator=accelerator_name(host.accelerator, "gcp", ""))
        elif re.search(r"-tpu$|^ct\d", name):
            raise SkippedRowError("a TPU's host, which the TPU's price includes")
        elif priced := self._devices.get((region, zone, gpu, count)):
            host, price = _joined(host, price, *self._checked(*priced))
        elif gpu:
            raise SkippedRowError("a GPU host whose GPUs have no price in its zone")
        elif re.match(r"a\d|g[2-9]", name):
            raise SkippedRowError(UNKNOWN_ACCELERATOR)
        if not price.hourly:
            raise SkippedRowError(NO_PRICE)
        self._add(host, price)

    def _add_device(self, key: _Key) -> None:
        (_, zone, name, _), (device, price) = key, self._devices[key]
        if name.startswith("tpu-"):
            self._add_tpu(device, name, price)
        elif name in _GPUS_FOR_ANY_N1:
            self._add_on_n1(device, zone, price)
        elif name not in ("L4", _G4_GPU, *_GPU_OF_FAMILY.values()):
            raise SkippedRowError("a GPU whose host chiptrial does not know")

    def _add_on_n1(self, gpus: Node, zone: str, price: _Price) -> None:
        host_name = f"n1-standard-{8 * gpus.devices}"
        instance = f"{host_name}-{gpus.devices}x{gpus.accelerator}".lower()
        self._collector.check_wanted(gpus.region, instance)
        if not (priced := self._hosts.get((gpus.region, zone, host_name, 0))):
            raise SkippedRowError("a GPU whose host has no price in its zone")
        note = f"host assumed to be {host_name}, though any N1 machine can take these GPUs"
        host = replace(priced[0], instance=instance, notes=(note,))
        self._add(*_joined(host, priced[1], *self._checked(gpus, price)))

    def _add_tpu(self, node: Node, name: str, price: _Price) -> None:
        self._collector.check_wanted(node.region, name)
        parts = re.fullmatch(r"tpu-(\w+)-([1-9]\d*)", name)
        if not parts or parts[1] not in _TPUS:
            raise SkippedRowError(UNKNOWN_ACCELERATOR)
        if price.hourly == _TPU_PLACEHOLDER:
            raise SkippedRowError(f"the catalog's placeholder price of {_TPU_PLACEHOLDER}")
        generation, units_per_chip = _TPUS[parts[1]]
        chips = max(1, int(parts[2]) // units_per_chip)
        tpu = replace(node, instance=name, accelerator=f"TPU {generation}", devices=chips)
        self._add(tpu, replace(price, spot=0) if price.spot == _TPU_PLACEHOLDER else price)


def _chip(listed: str) -> str:
    """An H100-MEGA is an H100 with a faster network, and costs much the same."""
    return listed.removesuffix("-MEGA")


def _built_in_gpus(host: Node) -> tuple[str, int]:
    if host.instance.startswith("g4-"):
        if (host.vcpus or 0) < _G4_VCPUS_PER_GPU:
            raise SkippedRowError(PART_OF_A_DEVICE)
        return _G4_GPU, int(host.vcpus or 0) // _G4_VCPUS_PER_GPU
    if host.instance.startswith("g2-"):
        return "L4", _L4S_OF_VCPUS.get(int(host.vcpus or 0), 1)
    parts = re.match(r"(\w+-\w+)-(\d+)g", host.instance)
    if parts and parts[1] in _GPU_OF_FAMILY:
        return _GPU_OF_FAMILY[parts[1]], int(parts[2])
    return "", 0


def _joined(host: Node, host_price: _Price, gpus: Node, gpu_price: _Price) -> tuple[Node, _Price]:
    note = f"hourly is {host_price.hourly} for the host plus {gpu_price.hourly} for the GPUs"
    node = replace(
        host,
        accelerator=accelerator_name(gpus.accelerator or "", "gcp", host.instance),
        devices=gpus.devices,
        device_memory_gb=gpus.device_memory_gb,
        notes=(*host.notes, note),
    )
    has_spot = gpu_price.spot and (host_price.spot or not host_price.hourly)
    spot = host_price.spot + gpu_price.spot if has_spot else 0
    hourly = host_price.hourly + gpu_price.hourly
    return node, _Price(hourly, spot, host_price.place, gpu_price.doubt)
