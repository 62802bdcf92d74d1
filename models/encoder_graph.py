"""The encoder's blocks and head as an ONNX graph. It must compute what `encoder.py` does."""

from typing import Any, cast

from onnx import TensorProto
from torch import nn

from jumpflow.models.encoder import Encoder, EncoderBlock
from jumpflow.models.onnx_graph import Cells, indexed_cells
from jumpflow.models.onnx_writer import FUSED, Graph


def write_encoder_graph(op: Graph, network: Encoder) -> bytes:
    fused: dict[str, Any] = {"num_heads": network.size.heads, "domain": FUSED}
    x, position, wanted = op.input("x", 2, TensorProto.FLOAT), op.input("position", 1), op.input("wanted", 1)
    turns = [] if network.turns is None else [op.constant(each) for each in network.turns.unbind(-1)]

    def linear(x: str, layer: nn.Linear) -> str:
        return op.add_product(layer.bias, x, layer.weight.T)

    def norm(x: str, layer: nn.LayerNorm) -> str:
        return op("LayerNormalization", x, layer.weight, layer.bias, epsilon=layer.eps)

    def gelu(x: str) -> str:
        return op("Gelu", x, domain=FUSED)

    def turned(x: str, layer: nn.Linear, cells: Cells) -> str:
        x = cells.spread(linear(x, layer))
        return op("RotaryEmbedding", x, cells.position, *turns, interleaved=1, **fused) if turns else x

    cells = indexed_cells(op, "every", position, op.input("every_bias", 4, TensorProto.FLOAT))
    for block in cast(list[EncoderBlock], network.blocks):
        seen = norm(x, block.attention_norm) if block.norms_first else x
        key, value = turned(seen, block.key, cells), cells.spread(linear(seen, block.value))
        if block is network.blocks[-1]:
            x, seen, position = (op("Gather", each, wanted) for each in (x, seen, position))
            cells = indexed_cells(op, "picked", position, op.input("picked_bias", 4, TensorProto.FLOAT))
        query = turned(seen, block.query, cells)
        attended = cells.collect(op("MultiHeadAttention", query, key, value, "", "", cells.bias, **fused))
        x = op("Add", x, linear(attended, block.mix))
        seen = norm(x, block.mlp_norm) if block.norms_first else (x := norm(x, block.attention_norm))
        x = op("Add", x, linear(gelu(linear(seen, block.expand)), block.contract))
        x = x if block.norms_first else norm(x, block.mlp_norm)
    x = norm(x, network.outer_norm) if network.size.family == "esm" else x
    x = norm(gelu(linear(x, network.transform)), network.head_norm)
    return op.serialized(op.add_product(network.head_bias, x, network.head.T))
