"""Run in SGLang's own environment: parses each command line on standard input as its server does.

For each, it gives the arguments, and the line in which the server would log them.
"""

import importlib.machinery
import json
import sys
from unittest.mock import MagicMock

import transformers.utils


class NoVision:
    """SGLang imports torchvision for its vision models, whose build must match PyTorch's."""

    def find_spec(self, name, *_):
        is_vision = name.partition(".")[0] == "torchvision"
        return importlib.machinery.ModuleSpec(name, self, is_package=True) if is_vision else None

    def create_module(self, spec):
        return MagicMock(__path__=[], __spec__=spec)

    def exec_module(self, module):
        pass


transformers.utils.is_torchvision_available()  # it remembers the true answer
sys.meta_path.insert(0, NoVision())

from sglang.srt.server_args import prepare_server_args  # noqa: E402

parsed = []
for words in json.load(sys.stdin):
    try:
        arguments = prepare_server_args(words).resolved_dict()
        parsed.append(arguments | {"logged": f"server_args={arguments | {'device': 'cuda'}}"})
    except SystemExit:
        parsed.append(None)
print(json.dumps(parsed, default=str))
