"""Continuous batching: rows join and leave between steps, whichever engine runs the network."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.nn.functional import pad

from chiptrial.ml_tasks.text_generation.networks import Network, StepInputs, Tensor


@dataclass
class _Cached:
    """Rows are padded on the left, so that each one's next token goes in the same column."""

    mask: Tensor
    tensors: list[Tensor] = field(default_factory=list)

    def add(self, other: "_Cached") -> None:
        self.mask = _stacked(self.mask[..., None], other.mask[..., None])[..., 0]
        for at, theirs in enumerate(other.tensors):
            self.tensors[at] = _stacked(self.tensors[at], theirs)

    def keep(self, rows: list[int]) -> None:
        """Drop the other rows, and the columns that only they used."""
        used = self.mask[rows].any(dim=0).nonzero()
        columns = slice(int(used[0]), int(used[-1]) + 1)
        self.mask = self.mask[rows, columns]
        for at, each in enumerate(self.tensors):
            self.tensors[at] = each[rows, :, columns]


class DecodingBatch:
    def __init__(self, network: Network, opening: Sequence[int] = ()) -> None:
        """`opening` is what the decoder after an encoder starts each answer from."""
        self._network, self._opening = network, list(opening)
        self._caches: list[_Cached] = []  # the decoder's own, and then any encoder's

    @torch.inference_mode()  # type: ignore[untyped-decorator]
    def add(self, prompts: list[list[int]], tiles: Sequence[Tensor | None] = ()) -> Tensor:
        """Read new prompts, which become the last rows. Gives their first tokens' logits."""
        source = []
        if self._network.architecture == "encoder_decoder":
            ids, mask = self._padded(prompts, is_on_left=False)  # it counts from the first column
            source = [_Cached(mask, self._network.encode(ids, mask))]
            prompts = [self._opening] * len(prompts)
        ids, mask = self._padded(prompts, is_on_left=True)
        logits = self._next(ids, caches := [_Cached(mask), *source], tiles)
        for ours, theirs in zip(self._caches, caches, strict=False):
            ours.add(theirs)
        self._caches = self._caches or caches
        return logits

    @torch.inference_mode()  # type: ignore[untyped-decorator]
    def step(self, last_tokens: list[int]) -> Tensor:
        own = self._caches[0]
        own.mask = pad(own.mask, (0, 1), value=1)
        ids = torch.tensor(last_tokens, device=self._network.device)[:, None]
        return self._next(ids, self._caches)

    @torch.inference_mode()  # type: ignore[untyped-decorator]
    def keep(self, rows: list[int]) -> None:
        if not rows:
            self._caches = []
        elif len(rows) < len(self._caches[0].mask):
            for each in self._caches:
                each.keep(rows)

    def _padded(self, rows: list[list[int]], is_on_left: bool) -> tuple[Tensor, Tensor]:
        width = max(map(len, rows))

        def filled(row: list[int]) -> list[int]:
            filler = [0] * (width - len(row))
            return filler + row if is_on_left else row + filler

        both = [[filled(row) for row in rows], [filled([1] * len(row)) for row in rows]]
        ids, mask = torch.tensor(both, device=self._network.device)
        return ids, mask

    def _next(self, ids: Tensor, caches: list[_Cached], tiles: Sequence[Any] = ()) -> Tensor:
        own, *source = caches
        positions = (own.mask.cumsum(dim=1) - 1).clamp(min=0)[:, -ids.shape[1] :]
        inputs = {"ids": ids, "mask": own.mask, "positions": positions}
        if source:
            inputs["source_mask"] = source[0].mask
        if self._network.architecture == "vision":
            inputs |= self._images(ids, own.mask, tiles)
        return self._network.step(inputs, own.tensors, source[0].tensors if source else [])

    def _images(self, ids: Tensor, mask: Tensor, tiles: Sequence[Any]) -> StepInputs:
        network = self._network
        if not (features := [network.see(each) for each in tiles if each is not None]):
            unread = torch.zeros(1, network.feature_width, device=network.device)
            return {"features": unread, "feature_rows": torch.full_like(ids, -1)}
        has_images = torch.tensor([each is not None for each in tiles], device=network.device)
        is_image = (ids == network.image_token) & mask.bool() & has_images[:, None]
        if int(is_image.sum()) != sum(map(len, features)):
            raise ValueError("The processor and the model give an image unlike numbers of tokens.")
        rows = is_image.flatten().cumsum(0).view_as(ids) - 1
        return {"features": torch.cat(features), "feature_rows": torch.where(is_image, rows, -1)}


def _stacked(upper: Tensor, lower: Tensor) -> Tensor:
    """Both sets of rows, with their last positions (the last axis but one) lined up."""
    width = max(upper.shape[-2], lower.shape[-2])
    return torch.cat([pad(each, (0, 0, width - each.shape[-2], 0)) for each in (upper, lower)])
