"""What was built for a candidate, what its runtime reported, and on which host."""

from chiptrial.spec.base import Setting, Spec
from chiptrial.spec.processor import Processor

VARIABLES = "Variables"  # among a host's details


class Host(Spec):
    id: str  # a hash: tells hosts apart without naming them
    os: str
    cpu: str  # its name, which unlike processors may share
    cores: int
    memory_gb: float
    python: str
    details: dict[str, str] = {}  # such as NUMA nodes, PCIe links, drivers and container limits
    processor: Processor | None = None  # null outside x86 and Arm Linux, and in method 1

    @property
    def description(self) -> str:
        """Of its processor."""
        return f"{self.cpu}, {self.processor.identity}" if self.processor else self.cpu

    @property
    def built_for(self) -> list[object]:
        """What a compiler may fit its code to. A build is reused only where this is the same."""
        fitted = {"vendor", "family", "model", "instruction_sets"}
        return [self.cpu, self.processor and self.processor.model_dump(include=fitted)]

    def processor_differences(self, other: "Host") -> list[str] | None:
        """With this one's values first. None if that cannot be told: a name shows no likeness."""
        found = [f"name {self.cpu} against {other.cpu}"] if self.cpu != other.cpu else []
        if self.processor and other.processor:
            return found + self.processor.differences(other.processor)
        return found or None

    @property
    def variables(self) -> list[str]:
        """What its environment tells the runtimes. Empty adds nothing to a step's key."""
        return [self.details[VARIABLES]] if VARIABLES in self.details else []


class Build(Spec):
    """The compiler's account of its work."""

    compile_s: float = 0
    artifact_bytes: int = 0
    versions: dict[str, str] = {}
    settings: dict[str, Setting | list[Setting]] = {}  # each one in force, defaults included
    facts: dict[str, Setting] = {}  # such as peak memory or an operation count
    cpu_fallback_operators: list[str] = []
    serves_any_batch: bool = False  # whatever max_batch_size it was built for, and as fast
    default_batch_size: int | None = None  # of a server that batches for itself, on this device


class Environment(Spec):
    """The interpreter that compiled and served."""

    is_made: bool  # by chiptrial, from a recipe. Only then is every package listed
    python: str
    packages: dict[str, str]


class ServedFiles(Spec):
    """All that a replica read, by its place in a deployment's folder."""

    model: str  # the place of the exported model
    sha256: dict[str, str]


class Readback(Spec):
    """What the loaded runtime says that it is, as opposed to what was asked for."""

    device: str
    precision: str
    accelerator: str | None = None
    cpu_fallback_operators: list[str] = []
