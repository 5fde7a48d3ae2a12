"""What runs a deployment's folder elsewhere: its pins, a Dockerfile, and Kubernetes manifests."""

import contextlib
import math
import re
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import yaml
from jinja2 import Environment, PackageLoader, StrictUndefined

from chiptrial.deployment.chosen import Chosen
from chiptrial.execution.environments import REPLICA, package_of
from chiptrial.printable import plain
from chiptrial.serve.deployed import REQUIREMENTS_FILE, Deployed
from chiptrial.serve.replicas import Replica, unstarted
from chiptrial.targets.base import installed_versions
from chiptrial.version import PACKAGE_FOLDER

PORT = 8000
_SUPERVISOR = ("httpx", "jinja2", "pyarrow", "python-dateutil", "pyyaml", "ruamel-yaml")
_DEVICE_RESOURCES = {
    "cuda": "nvidia.com/gpu",
    "rocm": "amd.com/gpu",
    "tpu": "google.com/tpu",
    "neuron": "aws.amazon.com/neuroncore",
}
_RATE_METRIC = "http_requests_per_second"
_PROBE_S, _DRAIN_S = 5, 10
_MEMORY_HEADROOM = 1.5  # over the measured peak, which leaves out the supervising process


@dataclass(frozen=True)
class Fleet:
    """In replicas, each of which is a pod."""

    year: int  # the first of the base case that has nodes, from 1
    nodes: int
    replicas: int
    fewest: int
    most: int  # in the last year of the high case
    target_rps: float | None  # of one, above which more are added

    @classmethod
    def of(cls, chosen: Chosen) -> Self | None:
        """None where there is no cluster, or no capacity to size one by."""
        option, workload, rent = chosen.option, chosen.stored.workload, chosen.offer.rent
        if option.cases is None or workload.kind == "edge":
            return None
        # A mixed fleet's first owned nodes may come in a later year, or never.
        base, high = (
            case.owned_nodes if any(case.owned_nodes) else case.nodes
            for case in (option.cases.base, option.cases.high)
        )
        year, nodes = next(((year, n) for year, n in enumerate(base, 1) if n), (1, 0))
        each, capacity_rps = option.replicas_per_node, None
        if workload.kind == "online":
            capacity_rps = chosen.result.capacity_rps
        follows_traffic = rent and rent.autoscale  # otherwise the whole fleet is paid for anyway
        fewest = min(1 + workload.sizing.spare_nodes, nodes) if follows_traffic else nodes
        return cls(
            year=year,
            nodes=nodes,
            replicas=nodes * each,
            fewest=fewest * each,
            most=max(nodes, *high) * each,
            target_rps=capacity_rps and capacity_rps * workload.sizing.max_utilization,
        )


def write_manifests(chosen: Chosen, deployed: Deployed, folder: Path) -> None:
    name, fleet = _dns_label(chosen.stored.workload.name), Fleet.of(chosen)
    with contextlib.chdir(folder):
        replica = unstarted(deployed.config(Path(), "127.0.0.1", PORT, "python"), Path())
        values = {"chosen": chosen, "deployed": deployed, "fleet": fleet, "name": name}
        values |= {"port": PORT, "metric": _RATE_METRIC, "command": _command_line(replica)}
    (folder / REQUIREMENTS_FILE).write_text("".join(f"{line}\n" for line in _pins(chosen)))
    templates = Environment(
        loader=PackageLoader(__package__),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters["plain"] = plain
    for file in ("Dockerfile", "README.md"):
        text = templates.get_template(f"{file}.j2").render(values, resource=_device(chosen))
        (folder / file).write_text(text, encoding="utf-8")
    if fleet:
        objects = _kubernetes(chosen, name, fleet, replica.ready_path)
        (folder / "kubernetes.yaml").write_text(yaml.safe_dump_all(objects, sort_keys=False))


def _pins(chosen: Chosen) -> list[str]:
    """A label such as +cpu is of a build that PyPI does not have, so it becomes a comment."""
    assert chosen.result.environment
    packages = installed_versions(*map(package_of, REPLICA), *_SUPERVISOR)
    packages |= chosen.result.environment.packages
    versions = ((name, *version.partition("+")) for name, version in sorted(packages.items()))
    return [
        f"{name}=={public}" + (f"  # measured as {public}+{label}" if label else "")
        for name, public, _, label in versions
    ]


def _command_line(replica: Replica) -> str:
    """From within the folder, and with no path of this host."""
    ours = {str(PACKAGE_FOLDER): "chiptrial", str(Path.cwd()): ".", sys.executable: "python"}
    words = [f"{name}={shlex.quote(v)}" for name, v in replica.env.items() if name != "PATH"]
    line = " ".join([*words, shlex.join(replica.command)])
    for path in sorted(ours, key=len, reverse=True):
        line = line.replace(path, ours[path])
    return line


def _dns_label(name: str) -> str:
    label = re.sub(r"[^a-z0-9]+", "-", name.lower())
    return (label if label[0].isalpha() else f"model-{label}")[:63].rstrip("-")


def _device(chosen: Chosen) -> str | None:
    """NVIDIA's plug-in gives a time-sliced GPU another name, so a whole one is never mistaken."""
    deployment = chosen.result.deployment
    resource = _DEVICE_RESOURCES.get(deployment.device)
    is_sliced = deployment.device == "cuda" and deployment.replicas_per_device > 1
    return f"{resource}.shared" if is_sliced else resource


def _resources(chosen: Chosen) -> dict[str, Any]:
    """Kubernetes counts hardware threads, and an offer whole cores."""
    result, deployment = chosen.result, chosen.result.deployment
    processor = result.host and result.host.processor
    threads_per_core = (processor and processor.threads_per_core) or 1
    if deployment.device == "cpu":
        whole: dict[str, Any] = {"cpu": deployment.threads * threads_per_core}
        if result.memory_bytes:
            whole["memory"] = f"{math.ceil(_MEMORY_HEADROOM * result.memory_bytes / 2**20) + 256}Mi"
        return {"requests": whole, "limits": dict(whole)}
    cores = math.floor(chosen.evidence.about.replica_cores or deployment.threads)
    resource = _device(chosen)
    devices = {resource: deployment.devices_per_replica} if resource else {}
    return {"requests": {"cpu": max(cores, 1)}, "limits": devices}


def _kubernetes(chosen: Chosen, name: str, fleet: Fleet, ready_path: str) -> list[dict[str, Any]]:
    def of_kind(version: str, kind: str, spec: dict[str, Any]) -> dict[str, Any]:
        about = {"name": name, "annotations": {"chiptrial/record": chosen.stored.record.id}}
        return {"apiVersion": version, "kind": kind, "metadata": about, "spec": spec}

    pod = {"metadata": {"labels": {"app": name}}, "spec": _pod(chosen, name, ready_path)}
    replicas = {"replicas": fleet.replicas, "selector": {"matchLabels": {"app": name}}}
    ports = [{"name": "http", "port": PORT, "targetPort": PORT}]
    objects = [
        of_kind("apps/v1", "Deployment", replicas | {"template": pod}),
        of_kind("v1", "Service", {"selector": {"app": name}, "ports": ports}),
    ]
    if fleet.target_rps:
        each = {"type": "AverageValue", "averageValue": f"{math.floor(1000 * fleet.target_rps)}m"}
        scaling = {
            "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": name},
            "minReplicas": fleet.fewest,
            "maxReplicas": fleet.most,
            "metrics": [
                {"type": "Pods", "pods": {"metric": {"name": _RATE_METRIC}, "target": each}}
            ],
        }
        objects.append(of_kind("autoscaling/v2", "HorizontalPodAutoscaler", scaling))
    return objects


def _pod(chosen: Chosen, name: str, ready_path: str) -> dict[str, Any]:
    def probe(**more: int) -> dict[str, Any]:
        return {"httpGet": {"path": ready_path, "port": PORT}, "periodSeconds": _PROBE_S, **more}

    start_s = chosen.stored.workload.timeouts.start_s
    container = {
        "name": "model",
        "image": f"{name}:{chosen.stored.record.id}",
        "ports": [{"containerPort": PORT}],
        "resources": _resources(chosen),
        "startupProbe": probe(failureThreshold=math.ceil(start_s / _PROBE_S)),
        "readinessProbe": probe(timeoutSeconds=_PROBE_S),
        # Requests still arrive for a moment after a pod has been taken out of its service.
        "lifecycle": {"preStop": {"exec": {"command": ["sleep", str(_DRAIN_S)]}}},
    }
    pod: dict[str, Any] = {"containers": [container]}
    if chosen.result.deployment.devices_per_replica > 1:  # their processes meet in shared memory
        container["volumeMounts"] = [{"name": "shm", "mountPath": "/dev/shm"}]
        pod["volumes"] = [{"name": "shm", "emptyDir": {"medium": "Memory"}}]
    if instance := chosen.offer.rent and chosen.offer.instance:
        pod["nodeSelector"] = {"node.kubernetes.io/instance-type": instance}
    return pod
