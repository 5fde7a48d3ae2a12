"""The user's ONNX file, rewritten to the names and types that export gives any other model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from chiptrial.errors import InputError
from chiptrial.models.exported import ModelRecipe, Pooling, Signature

_LIKELY_OUTPUTS = {
    "logits": ("logits",),
    "embedding": ("sentence_embedding", "embedding", "last_hidden_state", "token_embeddings"),
}
_OURS = "chiptrial."  # starts the name of all that we add
_LOWEST = -1e4
_STANDARD_DOMAIN = ("", "ai.onnx")
_OPSET_IF_NONE = 13


class OnnxGraph:
    def __init__(self, file: Path, *, with_weights: bool = True) -> None:
        import onnx

        self.name = file.name
        self._model = onnx.load(file, format="protobuf", load_external_data=with_weights)
        # A tree ensemble may import only ai.onnx.ml, and the nodes that we add are standard ones.
        if not any(each.domain in _STANDARD_DOMAIN for each in self._model.opset_import):
            self._model.opset_import.append(onnx.helper.make_opsetid("", _OPSET_IF_NONE))
        self._graph = self._model.graph
        weights = {tensor.name for tensor in self._graph.initializer}
        self._inputs = {each.name: each for each in self._graph.input if each.name not in weights}
        for name in self._inputs:
            if (sizes := self.sizes(name)) and sizes[0] is not None:
                raise InputError(
                    f"{self.name} takes {name} in batches of exactly {sizes[0]}. Export it with a "
                    "dynamic first dimension."
                )

    @property
    def inputs(self) -> list[str]:
        return list(self._inputs)

    def sizes(self, name: str) -> list[int | None]:
        """None for each that is dynamic."""
        dimensions = self._inputs[name].type.tensor_type.shape.dim
        return [each.dim_value if each.dim_value > 0 else None for each in dimensions]

    def check(self, recipe: ModelRecipe) -> None:
        """Raise InputError unless it has an output that the task can score."""
        is_tokens = _is_tokens(self._chosen_output(recipe.output))
        if (pooling := recipe.pooling) is None or not is_tokens:
            return
        is_plain = all(layer.kind == "Normalize" for layer in pooling.layers)
        is_known = pooling.modes in (["mean"], ["cls"], ["max"]) and is_plain
        if not (is_known and "attention_mask" in self._inputs):
            raise InputError(
                f"{self.name} gives a vector for each token. Set model.pooling to mean, cls or "
                "max, which need an attention_mask; for any other, export it with its pooling."
            )

    def save(self, path: Path, signature: Signature, recipe: ModelRecipe) -> None:
        import onnx

        self.check(recipe)
        for index, node in enumerate(self._graph.node):  # quantising goes by name
            node.name = node.name or f"{node.op_type}_{index}"
        result = self._chosen_output(recipe.output)
        name = self._renamed(result.name)
        if result.type.tensor_type.elem_type != onnx.TensorProto.FLOAT:
            name = self._add("Cast", [name], to=onnx.TensorProto.FLOAT)
        self._take(signature)
        if recipe.pooling and _is_tokens(result):
            name = self._pooled(name, recipe.pooling)
        self._renamed(recipe.output)
        self._graph.node.append(onnx.helper.make_node("Identity", [name], [recipe.output], _OURS))
        del self._graph.output[:], self._graph.value_info[:]
        output = onnx.helper.make_tensor_value_info
        sizes = ["batch", *[None] * (2 if signature.is_decoded and _is_tokens(result) else 1)]
        self._graph.output.append(output(recipe.output, onnx.TensorProto.FLOAT, sizes))
        onnx.save(self._model, path, save_as_external_data=True, location=f"{path.name}.data")
        onnx.shape_inference.infer_shapes_path(path)  # a change of precision needs every type

    def _chosen_output(self, wanted: str) -> Any:
        import onnx

        outputs = {each.name: each for each in self._graph.output}
        floats = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.DOUBLE)
        usable = [name for name, o in outputs.items() if o.type.tensor_type.elem_type in floats]
        likely = [
            name for name in _LIKELY_OUTPUTS.get(wanted, (wanted, "logits")) if name in usable
        ]
        if not likely and len(usable) != 1:
            raise InputError(
                f"{self.name} has the outputs {', '.join(outputs)}. Export it with one tensor of "
                f"floats, or name the one to score {wanted}."
            )
        return outputs[[*likely, *usable][0]]

    def _take(self, signature: Signature) -> None:
        """Declare the signature's inputs, and cast each to the type that the graph had."""
        import onnx

        if set(signature.inputs) != set(self._inputs):
            raise InputError(
                f"{self.name} takes {', '.join(self._inputs)}, and the pre-processing gives "
                f"{', '.join(signature.inputs)}. Make them agree, in a Python class if need be."
            )
        declared = []
        for name in signature.inputs:
            sizes = ["batch", *(signature.fixed[name].shape if signature.fixed else ["length"])]
            self._check_sizes(name, sizes)
            own = self._inputs[name].type.tensor_type.elem_type
            given = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(signature.dtype_of(name)))
            if own != given:
                cast = onnx.helper.make_node("Cast", [name], [self._renamed(name)], name, to=own)
                self._graph.node.insert(0, cast)
            declared.append(onnx.helper.make_tensor_value_info(name, given, sizes))
        del self._graph.input[:]
        self._graph.input.extend(declared)
        self._model.ir_version = max(self._model.ir_version, 4)  # before, weights were inputs too

    def _check_sizes(self, name: str, given: Sequence[int | str]) -> None:
        own = self.sizes(name)
        pairs = zip(own, given, strict=False)
        if own and (len(own) != len(given) or any(a not in (None, b) for a, b in pairs)):
            taken = ", ".join(str(size or "any") for size in own)
            raise InputError(
                f"{self.name} takes {name} as [{taken}], and the pre-processing gives "
                f"[{', '.join(map(str, given))}]. Make them agree, in a Python class if need be."
            )

    def _pooled(self, tokens: str, pooling: Pooling) -> str:
        import onnx

        present = self._add("Cast", ["attention_mask"], to=onnx.TensorProto.FLOAT)
        mask = self._along("Unsqueeze", present, 2, since=13)
        if pooling.modes == ["cls"]:
            vector = self._add("Gather", [tokens, self._constant(np.int64(0))], axis=1)
        elif pooling.modes == ["max"]:
            absent = self._add("Sub", [self._constant(np.float32(1)), mask])
            floor = self._add("Mul", [absent, self._constant(np.float32(_LOWEST))])
            vector = self._along("ReduceMax", self._add("Add", [tokens, floor]), 1, 18, keepdims=0)
        else:
            weights = self._add("Div", [mask, self._along("ReduceSum", mask, 1, since=13)])
            weighted = self._add("Mul", [tokens, weights])
            vector = self._along("ReduceSum", weighted, 1, since=13, keepdims=0)
        if not pooling.layers:
            return vector
        return self._add("Div", [vector, self._along("ReduceL2", vector, 1, since=18)])

    def _along(self, operator: str, tensor: str, axis: int, since: int, **attributes: int) -> str:
        """`since` is the opset in which the operator's axes became an input."""
        opset = next(e.version for e in self._model.opset_import if e.domain in _STANDARD_DOMAIN)
        if opset < since:
            return self._add(operator, [tensor], axes=[axis], **attributes)
        return self._add(operator, [tensor, self._constant(np.array([axis]))], **attributes)

    def _add(self, operator: str, inputs: list[str], **attributes: Any) -> str:
        import onnx

        name = f"{_OURS}{operator}_{len(self._graph.node)}"
        self._graph.node.append(onnx.helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def _constant(self, value: Any) -> str:
        import onnx

        name = f"{_OURS}constant_{len(self._graph.initializer)}"
        self._graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
        return name

    def _renamed(self, name: str) -> str:
        _rename(self._graph, name, _OURS + name)
        return _OURS + name


def _is_tokens(output: Any) -> bool:
    return len(output.type.tensor_type.shape.dim) == 3


def _rename(graph: Any, old: str, new: str) -> None:
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [new if name == old else name for name in names]
        for attribute in node.attribute:  # a branch or a loop may read the outer graph's values
            _rename(attribute.g, old, new)
