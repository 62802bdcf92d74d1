"""The transformer as an ONNX graph.

It is written by hand, since torch's exporter takes longer than the whole start-up may. It must compute what
`transformer.py` does, and tests hold the two together.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from onnx import TensorProto
from torch import Tensor

from jumpflow.models.onnx_writer import FUSED, Graph
from jumpflow.models.transformer import Transformer


class Cells(NamedTuple):
    """A `Grid` inside the graph, with its cells' positions and what they add to attention's scores."""

    spread: Callable[[str], str]
    collect: Callable[[str], str]
    position: str | Tensor
    bias: str


# Inputs -> the embedded tokens, their cells, and the first block's projection of them by a weight.
Start = tuple[str, Cells, Callable[[Tensor], str]]


def project(op: Graph, normed: str, cells: Cells, weight: Tensor) -> str:
    return cells.spread(op.product(normed, weight))


def indexed_cells(op: Graph, name: str, position: str, bias: str) -> Cells:
    spread, collect = op.input(f"{name}_spread", 2), op.input(f"{name}_collect", 1)
    return Cells(
        lambda items: op("Gather", items, spread),
        lambda cells: op("Gather", op("Flatten", cells, axis=2), collect),
        op("Gather", position, spread),
        bias,
    )


def ragged_start(op: Graph, network: Transformer, position: str, context: str) -> Start:
    x = op(
        "Sum",
        op("Gather", network.embedding, op.input("tokens", 1)),
        op("Gather", context, op.input("row", 1)),
        op("Gather", network.from_start, position),
        op("Gather", network.from_end, op.input("remaining", 1)),
    )
    cells = indexed_cells(op, "every", position, op.input("every_bias", 4, TensorProto.FLOAT))
    return x, cells, partial(project, op, op.normed(x, network.size.width), cells)


def full_start(op: Graph, network: Transformer, context: str) -> Start:
    """For rows of one length that see all their tokens. They need no indices and no mask.

    But for one factor, a norm is linear. So the first block's projections of a sum of embeddings are sums of
    projected embeddings, and those are looked up instead of multiplied.
    """
    tokens, places = op.input("tokens", 2), op.input("places", 1)
    remaining = op.input("remaining", 1)

    def embed(weight: Tensor | None) -> str:
        tables = network.embedding, network.from_start, network.from_end
        of_token, from_start, from_end = (
            op("Gather", table if weight is None else table @ weight, index)
            for table, index in zip(tables, (tokens, places, remaining), strict=True)
        )
        of_row = op(
            "Unsqueeze", context if weight is None else op("MatMul", context, weight), torch.tensor([1])
        )
        return op("Add", op("Add", of_token, op("Add", from_start, from_end)), of_row)

    x = embed(None)
    shape, factor = op("Shape", x), op.norm(x, network.size.width, output=2)
    cells = Cells(
        lambda items: op("Reshape", items, shape),
        lambda cells: op("Flatten", cells, axis=2),
        torch.tensor([0]),
        "",
    )
    return cells.collect(x), cells, lambda weight: op("Mul", embed(weight - weight.mean(0)), factor)


def write_graph(op: Graph, network: Transformer, full: bool) -> bytes:
    width = network.size.width
    fused: dict[str, Any] = {"num_heads": network.size.heads, "domain": FUSED}
    position, wanted, context = (
        op.input("position", 1),
        op.input("wanted", 1),
        op.input("context", 2, TensorProto.FLOAT),
    )
    cos, sin = map(op.constant, network.turns[:, 0, 0].unbind(-1))

    def rotate(x: str, cells: Cells) -> str:
        return op("RotaryEmbedding", x, cells.position, cos, sin, interleaved=1, **fused)

    x, cells, projected = (
        full_start(op, network, context) if full else ragged_start(op, network, position, context)
    )
    for block in network.blocks:
        for_query, for_key, for_value = block.get_parameter("query_key_value").chunk(3, dim=1)
        if block is not network.blocks[0]:
            projected = partial(project, op, op.normed(x, width), cells)
        key, value = rotate(projected(for_key), cells), projected(for_value)
        if block is network.blocks[-1]:
            bias = "" if full else op.input("picked_bias", 4, TensorProto.FLOAT)
            x, cells = (
                op("Gather", x, wanted),
                indexed_cells(op, "picked", op("Gather", position, wanted), bias),
            )
            projected = partial(project, op, op.normed(x, width), cells)
        query = rotate(projected(for_query), cells)
        attended = cells.collect(op("MultiHeadAttention", query, key, value, "", "", cells.bias, **fused))
        x = op.add_product(x, attended, block.get_parameter("mix"))
        hidden = op.product(op.normed(x, width), block.get_parameter("expand"))
        x = op.add_activated(x, hidden, block.get_parameter("contract"))
    return op.serialized(op.add_product(network.head_bias, op.norm(x, width), network.head.T))
