"""Writing ONNX graphs, with their matrix products in float32 or in 8-bit integers."""

from typing import Any

import torch
from onnx import NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper
from torch import Tensor

from jumpflow.models.devices import has_int8

FUSED = "com.microsoft"  # the domain of ONNX Runtime's own operators


class Graph:
    """Collects operators. A value is known by its name, and a tensor that is given becomes a constant."""

    def __init__(self) -> None:
        self.inputs: list[ValueInfoProto] = []
        self.constants: list[TensorProto] = []
        self.nodes: list[NodeProto] = []

    def input(self, name: str, rank: int, kind: int = TensorProto.INT64) -> str:
        self.inputs.append(helper.make_tensor_value_info(name, kind, [None] * rank))
        return name

    def constant(self, tensor: Tensor) -> str:
        self.constants.append(numpy_helper.from_array(tensor.numpy(force=True), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def __call__(self, operator: str, *inputs: str | Tensor, output: int = 0, **attributes: Any) -> str:
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        results = [f"v{len(self.nodes)}.{index}" for index in range(output + 1)]
        self.nodes.append(helper.make_node(operator, names, results, **attributes))
        return results[output]

    def serialized(self, output: str) -> bytes:
        outputs = [helper.make_tensor_value_info(output, TensorProto.FLOAT, None)]
        graph = helper.make_graph(self.nodes, "transformer", self.inputs, outputs, self.constants)
        versions = [helper.make_opsetid("", 17), helper.make_opsetid(FUSED, 1)]
        return bytes(helper.make_model(graph, ir_version=9, opset_imports=versions).SerializeToString())

    def norm(self, x: str, width: int, output: int = 0) -> str:
        return self("LayerNormalization", x, torch.ones(width), output=output)

    def normed(self, x: str, width: int) -> str:
        """The norm of x, in the form that `product` takes."""
        return self.norm(x, width)

    def product(self, normed: str, weight: Tensor) -> str:
        return self("MatMul", normed, weight)

    def add_product(self, x: str | Tensor, update: str, weight: Tensor) -> str:
        return self("Gemm", update, weight, x)

    def add_activated(self, x: str, hidden: str, weight: Tensor) -> str:
        """x + relu(hidden)² @ weight"""
        positive = self("Relu", hidden)
        return self("Gemm", self("Mul", positive, positive), weight, x)


def byte(value: int) -> Tensor:
    return torch.tensor(value, dtype=torch.uint8)


class Int8Graph(Graph):
    """Each column of a weight has its own scale, and so has each token.

    The runtime's dynamic quantization has one scale for a whole pass, through which requests would affect
    each other. Its static kind needs data to calibrate on.
    """

    STEP = 6 / 127  # of a norm's features, which have a deviation of 1

    def normed(self, x: str, width: int) -> str:
        return self("QuantizeLinear", self.norm(x, width), torch.tensor(self.STEP), byte(128))

    def product(self, normed: str, weight: Tensor) -> str:
        return self._multiply(normed, self.STEP, 128, weight)

    def add_product(self, x: str | Tensor, update: str, weight: Tensor) -> str:
        peak = self._peak(self("Abs", update))
        rounded = self("QuantizeLinear", self("Div", update, peak), torch.tensor(1 / 127), byte(128))
        return self("Add", self("Mul", self._multiply(rounded, 1 / 127, 128, weight), peak), x)

    def add_activated(self, x: str, hidden: str, weight: Tensor) -> str:
        peak, unit = self._peak(hidden), (torch.tensor(1 / 255), byte(0))
        steps = self("Reshape", self("Mul", peak, unit[0]), torch.tensor([-1]))
        positive = self("QuantizeLinear", hidden, steps, axis=0)  # unsigned, so this is the ReLU too
        squared = self("QLinearMul", positive, *unit, positive, *unit, *unit, domain=FUSED)
        return self(
            "Add", self("Mul", self._multiply(squared, 1 / 255, 0, weight), self("Mul", peak, peak)), x
        )

    def _peak(self, x: str) -> str:
        return self("Max", self("ReduceMax", x, axes=[1]), torch.tensor(1e-12))

    def _multiply(self, rounded: str, step: float, zero: int, weight: Tensor) -> str:
        # Older processors add pairs of products in 16 bits, which full-sized weights would overflow.
        steps = weight.abs().amax(0).clamp(min=1e-12) / (127 if has_int8() else 63)
        integers = (weight / steps).round().to(torch.int8)
        return self(
            "MatMulIntegerToFloat", rounded, integers, torch.tensor(step), steps, byte(zero), domain=FUSED
        )
