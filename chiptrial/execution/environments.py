"""Python environments that chiptrial makes with uv: their recipes, and what one holds.

The core measures: it exports, scores the reference and sends the load. A target that needs more
gets a second environment, in which it compiles and serves.
"""

import importlib.metadata
import os
import platform
import re
import shlex
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from chiptrial.disk import lack_of_space
from chiptrial.errors import CandidateError
from chiptrial.masking import quoted
from chiptrial.ml_tasks import all_tasks
from chiptrial.spec.base import Spec, digest
from chiptrial.spec.builds import Environment
from chiptrial.spec.candidate import EnvironmentChanges
from chiptrial.targets.base import Stack, installed_versions

# What a replica of ours imports. Within these bounds, a vendor's own pins decide their versions.
REPLICA = (
    *("httptools", "numpy", "orjson", "pillow", "psutil", "pydantic>=2.10,<3"),
    *("tokenizers>=0.21,<1", "uvloop"),
)
CORE = (
    *REPLICA,
    *("cuda-bindings; sys_platform == 'linux'", "gguf", "httpx", "huggingface-hub", "ijson"),
    *("jinja2", "jsonschema", "nvidia-ml-py", "onnx", "onnxruntime", "onnxscript", "packaging"),
    *("pyarrow", "python-dateutil", "pyyaml", "ruamel-yaml", "scipy", "torch", "transformers"),
    *("typer", "uv"),
)
PYTHON_VERSION = "{}.{}".format(*sys.version_info)
FOLDER_VARIABLE = "CHIPTRIAL_NODE_FOLDER"
OWN_FOLDER = "${CHIPTRIAL_NODE_FOLDER:-${XDG_CACHE_HOME:-$HOME/.cache}/chiptrial}"

_RECEIPT = "chiptrial-installed"  # written last, so an install that was cut short is finished
_NO_UV = "uv is missing, and pip could not fetch it"
# For any POSIX shell, since a new host may have no Python. uv reads none of pip's settings.
_MAKE = """
root={own_folder}; made=$root/environments/{name}; python=$made/bin/python
if [ ! -f "$made/{receipt}" ]; then
    PATH=$PATH:$HOME/.local/bin:$root/uv/bin
    mkdir -p "$root/environments"
    command -v uv >&2 || python3 -m pip install -q --upgrade --target "$root/uv" uv >&2 ||
        {{ echo "error: {no_uv}" >&2; exit 1; }}
    of_pip() {{ python3 -m pip config get "global.$1" 2>/dev/null | tr -s ' \\n' ',' || true; }}
    index=${{UV_DEFAULT_INDEX:-${{UV_INDEX_URL:-${{PIP_INDEX_URL:-$(of_pip index-url)}}}}}}
    links=${{UV_FIND_LINKS:-${{PIP_FIND_LINKS:-$(of_pip find-links)}}}}
    [ -z "$index" ] || export UV_DEFAULT_INDEX="${{index%,}}"
    [ -z "$links" ] || export UV_FIND_LINKS="${{links%,}}"
    export UV_SYSTEM_CERTS=1 UV_COMPILE_BYTECODE="${{UV_COMPILE_BYTECODE:-1}}"
    uv venv --quiet --no-project --allow-existing --python {version} "$made" </dev/null >&2
    printf '%s\\n' {requirements} | uv pip install --quiet --python "$python" -r - >&2
    : >"$made/{receipt}"
fi
"""


class Recipe(Spec):
    python_version: str = PYTHON_VERSION
    requirements: list[str]  # the lines of a requirements file

    @property
    def name(self) -> str:
        return digest(self)[:16]

    @property
    def script(self) -> str:
        """For `sh -e`. It makes the environment unless that is there, and sets `python`."""
        return _MAKE.format(
            own_folder=OWN_FOLDER,
            name=self.name,
            receipt=_RECEIPT,
            no_uv=_NO_UV,
            version=shlex.quote(self.python_version),
            requirements=shlex.join(self.requirements),
        )


def own_folder() -> Path:
    """What chiptrial keeps on a host, outside any project. `OWN_FOLDER` tells a shell the same."""
    cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get(FOLDER_VARIABLE) or Path(cache, "chiptrial")).absolute()


def core_recipe(changes: EnvironmentChanges | None, work: str = "") -> Recipe:
    core = _pinned([*CORE, *needed_for(work)])
    return Recipe(requirements=_merged(core, changes.core if changes else []))


def target_recipe(
    stack: Stack, changes: EnvironmentChanges | None, work: str = ""
) -> Recipe | None:
    """None if the core has all that the target needs."""
    changes = changes or EnvironmentChanges()
    if not (stack.packages or changes.add or changes.replace or changes.python_version):
        return None
    is_apart = stack.is_apart or changes.replace
    base = [*needed_for(work), *REPLICA] if is_apart else _pinned([*CORE, *needed_for(work)])
    return Recipe(
        python_version=changes.python_version or PYTHON_VERSION,
        requirements=_merged(
            base, changes.replace or _pinned(stack.packages), changes.core, changes.add
        ),
    )


def needed_for(work: str) -> list[str]:
    """By the task of that name. A model's own library, such as XGBoost, is the user's to add."""
    task = all_tasks().get(work)
    return list(task.packages.values()) if task else []


def _pinned(requirements: Iterable[str]) -> list[str]:
    """At this host's versions, where it has one that fits, so that hosts are alike."""
    from packaging.requirements import Requirement
    from packaging.specifiers import SpecifierSet
    from packaging.version import Version

    lines = []
    for wanted in map(Requirement, requirements):
        ours = installed_versions(wanted.name).get(wanted.name)
        if ours and wanted.specifier.contains(ours):  # without +cpu, which is this host's affair
            wanted.specifier = SpecifierSet(f"=={Version(ours).public}")
        lines.append(str(wanted))
    return lines


def _merged(*lists: Sequence[str]) -> list[str]:
    """A later line takes the place of an earlier one for the same package."""
    return list({package_of(line): line for lines in lists for line in lines}.values())


def package_of(line: str) -> str:
    """Its canonical name. An option, a path or a URL stands for itself."""
    found = re.match(r"[A-Za-z0-9][\w.-]*(?=\s*(?:$|[\[<>=!~;@]))", line)
    return re.sub(r"[-_.]+", "-", found[0]).lower() if found else line


def make(recipe: Recipe) -> str:
    """The interpreter of this environment on this host. Raises CandidateError."""
    path = os.pathsep.join([os.environ.get("PATH", os.defpath), str(Path(sys.executable).parent)])
    done = subprocess.run(
        ["/bin/sh", "-e"],
        input=f'{recipe.script}\necho "$python"\n',
        capture_output=True,
        text=True,
        env=os.environ | {"PATH": path},
        check=False,
    )
    if done.returncode:
        raise CandidateError(install_problem(done.stderr))
    return os.path.abspath(done.stdout.strip())  # noqa: PTH100  (resolve() would follow the link)


def made_before(recipe: Recipe) -> str | None:
    folder = own_folder() / "environments" / recipe.name
    return str(folder / "bin/python") if (folder / _RECEIPT).exists() else None


def install_problem(said: str) -> str:
    """The cause and the remedy, from what the script printed."""
    if lack := lack_of_space(said):
        return (
            f"The disk is full ({quoted(lack)}). Free some space, or point CHIPTRIAL_NODE_FOLDER "
            "and UV_CACHE_DIR at a larger disk."
        )
    cause = re.search(r"(?ms)^\s*(?:error:|×).*", said)
    remedy = "Check that host's way to the package index, or change the candidate's environment"
    if _NO_UV in said:
        cause, remedy = re.search(_NO_UV, said), "Install uv there"
    words = quoted(re.sub(r"[×╰─▶│├]", "", cause[0] if cause else said[-500:])).rstrip(".")
    return f"Its environment could not be made ({words}). {remedy}, or name a python: of your own."


def this_environment(stack: Stack) -> Environment:
    """All of one that we made. Of any other, the packages that a recipe would name."""
    is_made = Path(sys.prefix, _RECEIPT).exists()
    if is_made:
        packages = {each.name: each.version for each in importlib.metadata.distributions()}
    else:
        packages = installed_versions(*map(package_of, [*CORE, *stack.packages]))
    named = {package_of(name): version for name, version in packages.items()}
    return Environment(
        is_made=is_made, python=platform.python_version(), packages=dict(sorted(named.items()))
    )
