"""A detector as a module with one output. Importing this file imports torch."""

import re
from pathlib import Path
from typing import Any

import torch

from chiptrial.errors import InputError
from chiptrial.models.exported import ModelRecipe
from chiptrial.models.pytorch import pretrained, read_config

_DEPTHS = {
    18: [2, 2, 2, 2],
    34: [3, 4, 6, 3],
    50: [3, 4, 6, 3],
    101: [3, 4, 23, 3],
    152: [3, 8, 36, 3],
}
_BACKBONE = r"(backbone\.(?:conv_encoder\.)?model)\."


class Detector(torch.nn.Module):  # type: ignore[misc]
    """To [batch, queries, logits and then the box's centre and size]."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, **inputs: Any) -> Any:
        found = self.model(**inputs)
        return torch.cat([found.logits, found.pred_boxes], -1)


def load(folder: Path, recipe: ModelRecipe, dtype: Any) -> Detector:
    try:
        return Detector(
            pretrained(folder, recipe, dtype, **_without_timm(read_config(folder, recipe)))
        )
    except ImportError as error:
        raise InputError(
            f"The model needs another package. {' '.join(str(error).split())}"
        ) from None


def _without_timm(config: Any) -> dict[str, Any]:
    """Transformers' own ResNet for timm's, which needs a torchvision that fits this torch."""
    from transformers import ResNetConfig

    backbone = getattr(config, "backbone_config", None)
    named = re.fullmatch(r"resnet(18|34|50|101|152)", str(getattr(backbone, "backbone", "")))
    if not (backbone and named) or getattr(config, "dilation", False):
        return {}
    is_deep = int(named[1]) >= 50
    config.backbone_config = ResNetConfig(
        num_channels=backbone.num_channels,
        depths=_DEPTHS[int(named[1])],
        hidden_sizes=[width * (4 if is_deep else 1) for width in (64, 128, 256, 512)],
        layer_type="bottleneck" if is_deep else "basic",
        out_indices=list(backbone.out_indices),
    )
    names = {"conv1": "embedder.embedder.convolution", "bn1": "embedder.embedder.normalization"}
    for stage, blocks in enumerate(_DEPTHS[int(named[1])]):
        for block in range(blocks):
            theirs, ours = rf"layer{stage + 1}\.{block}", f"encoder.stages.{stage}.layers.{block}"
            for at, (short, part) in enumerate((("conv", "convolution"), ("bn", "normalization"))):
                names[rf"{theirs}\.downsample\.{at}"] = f"{ours}.shortcut.{part}"
                names |= {
                    rf"{theirs}\.{short}{n + 1}": f"{ours}.layer.{n}.{part}" for n in range(3)
                }
    mapping = {rf"{_BACKBONE}{theirs}\.": rf"\1.{ours}." for theirs, ours in names.items()}
    return {"config": config, "key_mapping": mapping}
