"""The transformer under ONNX Runtime, which serves it on a CPU.

One call runs a whole pass, outside the GIL and with the weights laid out for the processor. The graph is
written by hand, since torch's exporter takes longer than the whole start-up may. It must compute what
`transformer.py` does, and tests hold the two together.
"""

from typing import Any, NamedTuple

import numpy as np
import onnxruntime
import torch
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper
from torch import Tensor, nn

from jumpflow.models.layout import Grid, Layout, Wanted
from jumpflow.models.transformer import Transformer

FUSED = "com.microsoft"  # the domain of the runtime's own operators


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

    def __call__(self, operator: str, *inputs: str | Tensor, **attributes: Any) -> str:
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        self.nodes.append(helper.make_node(operator, names, [result := f"v{len(self.nodes)}"], **attributes))
        return result

    def serialized(self, output: str) -> bytes:
        outputs = [helper.make_tensor_value_info(output, TensorProto.FLOAT, None)]
        graph = helper.make_graph(self.nodes, "transformer", self.inputs, outputs, self.constants)
        versions = [helper.make_opsetid("", 17), helper.make_opsetid(FUSED, 1)]
        return bytes(helper.make_model(graph, ir_version=9, opset_imports=versions).SerializeToString())


class Cells(NamedTuple):
    """A `Grid` inside the graph, with its cells' positions and what they add to attention's scores."""

    spread: str
    collect: str
    position: str
    bias: str


def write_graph(network: Transformer) -> bytes:
    op, heads = Graph(), network.size.heads
    tokens, row, position, remaining, wanted = (
        op.input(name, 1) for name in ("tokens", "row", "position", "remaining", "wanted")
    )
    ones = op.constant(torch.ones(network.size.width))
    cos, sin = map(op.constant, network.turns[:, 0, 0].unbind(-1))

    def cells(name: str, position: str) -> Cells:
        spread, bias = op.input(f"{name}_spread", 2), op.input(f"{name}_bias", 4, TensorProto.FLOAT)
        return Cells(spread, op.input(f"{name}_collect", 1), op("Gather", position, spread), bias)

    def project(x: str, weight: Tensor, grid: Cells) -> str:
        return op("Gather", op("MatMul", x, weight), grid.spread)

    def rotate(x: str, grid: Cells) -> str:
        return op("RotaryEmbedding", x, grid.position, cos, sin, interleaved=1, num_heads=heads, domain=FUSED)

    every, picked = cells("every", position), cells("picked", op("Gather", position, wanted))
    x = op(
        "Sum",
        op("Gather", network.embedding, tokens),
        op("Gather", op.input("context", 2, TensorProto.FLOAT), row),
        op("Gather", network.from_start, position),
        op("Gather", network.from_end, remaining),
    )
    for block in network.blocks:
        for_query, for_key, for_value = block.get_parameter("query_key_value").chunk(3, dim=1)
        normed, grid = op("LayerNormalization", x, ones), every
        key, value = rotate(project(normed, for_key, grid), grid), project(normed, for_value, grid)
        if block is network.blocks[-1]:
            x, normed, grid = op("Gather", x, wanted), op("Gather", normed, wanted), picked
        query = rotate(project(normed, for_query, grid), grid)
        attended = op(
            "MultiHeadAttention", query, key, value, "", "", grid.bias, num_heads=heads, domain=FUSED
        )
        attended = op("Gather", op("Flatten", attended, axis=2), grid.collect)
        x = op("Gemm", attended, block.get_parameter("mix"), x)
        hidden = op("Relu", op("MatMul", op("LayerNormalization", x, ones), block.get_parameter("expand")))
        x = op("Gemm", op("Mul", hidden, hidden), block.get_parameter("contract"), x)
    return op.serialized(
        op("Gemm", op("LayerNormalization", x, ones), network.head, network.head_bias, transB=1)
    )


def grid_inputs(name: str, grid: Grid, bias: NDArray[np.float32]) -> dict[str, NDArray[Any]]:
    in_order = np.arange(grid.rows * grid.width)
    spread, collect = (
        in_order if each is None else each.numpy() for each in (grid.item_of_cell, grid.cell_of_item)
    )
    return {
        f"{name}_spread": spread.reshape(grid.rows, grid.width),
        f"{name}_collect": collect,
        f"{name}_bias": bias.repeat(grid.width, 2) if bias.shape[2] == 1 else bias,
    }


class Runtime:
    """Stands in for `Transformer.forward`, on integer tokens."""

    def __init__(self, network: Transformer, threads: int) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.enable_mem_pattern = False  # it would keep a plan for each shape, and ours seldom repeat
        options.add_session_config_entry("session.force_spinning_stop", "1")  # free the cores between passes
        self.session = onnxruntime.InferenceSession(write_graph(network), options, ["CPUExecutionProvider"])
        self.width = network.size.width

    def __call__(
        self,
        tokens: Tensor,
        layout: Layout,
        visible: Tensor | None,
        wanted: Wanted | None,
        context: Tensor | None,
    ) -> Tensor:
        grid = layout.grid
        bias = np.zeros((1, 1, 1, grid.width), np.float32)
        if visible is not None:
            bias = np.where(visible.numpy(), np.float32(0), np.float32(-np.inf))
        inputs = {
            "tokens": tokens.numpy(),
            "row": layout.row.numpy(),
            "position": layout.position.numpy(),
            "remaining": layout.remaining.numpy(),
            "context": np.zeros((grid.rows, self.width), np.float32) if context is None else context.numpy(),
            "wanted": wanted.index.numpy() if wanted else np.arange(len(tokens)),
            **grid_inputs("every", grid, bias),
            **grid_inputs("picked", wanted.grid if wanted else grid, bias),
        }
        return torch.from_numpy(self.session.run(None, inputs)[0])


def accelerate(module: nn.Module, threads: int) -> None:
    """Hand every transformer inside to the runtime. Their weights must be float32, on the CPU, and final."""
    for network in module.modules():
        if isinstance(network, Transformer):
            network.runtime = Runtime(network, threads)
