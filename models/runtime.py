"""The transformer under ONNX Runtime, which serves it on a CPU.

One call runs a whole pass, outside the GIL and with the weights laid out for the processor.
"""

from typing import Any

import numpy as np
import onnxruntime
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from jumpflow.models.denoiser import Denoiser
from jumpflow.models.encoder import Encoder
from jumpflow.models.encoder_graph import write_encoder_graph
from jumpflow.models.errors import InputError
from jumpflow.models.layout import Grid, Layout, Wanted
from jumpflow.models.onnx_graph import write_graph
from jumpflow.models.onnx_writer import Graph, Int8Graph
from jumpflow.models.transformer import Transformer

LARGEST_GRAPH = 2 * 10**9  # bytes, which is a little under what protobuf can hold


def session(graph: bytes, threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.enable_mem_pattern = False  # it would keep a plan for each shape, and ours seldom repeat
    options.add_session_config_entry("session.force_spinning_stop", "1")  # free the cores between passes
    return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])


def grid_inputs(name: str, grid: Grid) -> dict[str, NDArray[Any]]:
    in_order = np.arange(grid.rows * grid.width)
    spread, collect = (
        in_order if each is None else each.numpy() for each in (grid.item_of_cell, grid.cell_of_item)
    )
    return {f"{name}_spread": spread.reshape(grid.rows, grid.width), f"{name}_collect": collect}


def bias_inputs(visible: NDArray[np.bool_], every: Grid, picked: Grid) -> dict[str, NDArray[Any]]:
    bias = np.where(visible, np.float32(0), np.float32(-np.inf))
    queries = {"every_bias": every.width, "picked_bias": picked.width}
    return {name: bias.repeat(count, 2) if bias.shape[2] == 1 else bias for name, count in queries.items()}


class Runtime:
    """Stands in for `Transformer.forward`, on integer tokens."""

    def __init__(self, network: Transformer, threads: int, bidirectional: bool, int8: bool) -> None:
        graph = Int8Graph if int8 else Graph
        self.ragged = session(write_graph(graph(), network, full=False), threads)
        self.full = session(write_graph(graph(), network, full=True), threads) if bidirectional else None
        self.width = network.size.width

    def __call__(
        self,
        tokens: Tensor,
        layout: Layout,
        visible: Tensor | None,
        wanted: Wanted | None,
        context: Tensor | None,
    ) -> Tensor:
        grid, picked = layout.grid, wanted.grid if wanted else layout.grid
        position, remaining = layout.position.numpy(), layout.remaining.numpy()
        inputs = {
            "position": position,
            "context": np.zeros((grid.rows, self.width), np.float32) if context is None else context.numpy(),
            "wanted": wanted.index.numpy() if wanted else np.arange(len(position)),
            **grid_inputs("picked", picked),
        }
        if visible is None:
            assert self.full
            inputs["tokens"] = tokens.numpy().reshape(grid.rows, grid.width)
            inputs["places"], inputs["remaining"] = position[: grid.width], remaining[: grid.width]
            return torch.from_numpy(self.full.run(None, inputs)[0])
        inputs |= {"tokens": tokens.numpy(), "row": layout.row.numpy(), "remaining": remaining}
        inputs |= bias_inputs(visible.numpy(), grid, picked) | grid_inputs("every", grid)
        return torch.from_numpy(self.ragged.run(None, inputs)[0])


class EncoderRuntime:
    """Stands in for all of `Encoder.forward` that follows the embedding."""

    def __init__(self, network: Encoder, threads: int, int8: bool) -> None:
        self.session = session(write_encoder_graph(Int8Graph() if int8 else Graph(), network), threads)

    def __call__(self, x: Tensor, layout: Layout, wanted: Wanted) -> Tensor:
        grid = layout.grid
        visible = np.ones((1, 1, 1, grid.width), bool) if layout.visible is None else layout.visible.numpy()
        inputs = {"x": x.numpy(), "position": layout.position.numpy(), "wanted": wanted.index.numpy()}
        inputs |= grid_inputs("every", grid) | grid_inputs("picked", wanted.grid)
        return torch.from_numpy(self.session.run(None, inputs | bias_inputs(visible, grid, wanted.grid))[0])


def accelerate(module: nn.Module, threads: int, int8: bool = False) -> None:
    """Hand every transformer inside to the runtime. Their weights must be float32, on the CPU, and final."""
    for network in module.modules():
        if isinstance(network, Transformer):
            network.runtime = Runtime(network, threads, isinstance(module, Denoiser), int8)
        elif isinstance(network, Encoder):
            if network.cost * (1 if int8 else 4) <= LARGEST_GRAPH:  # or else torch serves it
                network.runtime = EncoderRuntime(network, threads, int8)
            elif int8:
                raise InputError("bad_option", "--precision int8 takes at most two billion weights")
