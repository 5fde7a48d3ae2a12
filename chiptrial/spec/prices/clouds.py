"""Which cloud a machine is in. Each names its instances in its own way."""

import re
from typing import Literal

CloudName = Literal["aws", "azure", "gcp", "lambda", "runpod"]


def cloud_of(instance: str, region: str) -> CloudName | None:
    instance, region = instance.lower(), region.lower()
    if instance.startswith("standard_"):
        return "azure"
    if re.match(r"[cg]pu_\d+x_", instance):
        return "lambda"
    is_googles = re.match(r"[a-z]\d[a-z]?-|ct\d|tpu-|$", instance)
    if re.fullmatch(r"[a-z]+-[a-z]+\d+", region) and is_googles:
        return "gcp"
    if re.fullmatch(r"[a-z\d-]+\.[a-z\d-]+", instance) and re.match(r"[a-z]{2}-.+-\d", region):
        return "aws"
    return None
