"""The denoiser in a few fixed shapes. A GPU replays them as CUDA graphs, and a CPU runs them plainly."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from jumpflow.models.denoiser import Denoiser
from jumpflow.models.layout import Grid, Layout, Wanted, count_by_row, upload
from jumpflow.models.sequences import NO_LABEL, Floats, Ints, starts_of

MOST_GRAPHS = 256  # each keeps its output alive; shapes that come later run without one

# Tokens (rows, width), lengths (rows,), levels (rows,), wanted (rows, picks), labels (rows,), whether any
# row is padded.
Forward = Callable[[Tensor, Tensor, Tensor, Tensor, Tensor, bool], Tensor]


def bucket(size: int) -> int:
    """Round up to 1, 2, 3, 4, 6, 8, 12, 16, 24 …"""
    power = 1 << (size - 1).bit_length()
    return 3 * power // 4 if 4 * size <= 3 * power else power


class Graph:
    """One shape's kernels, recorded once and launched as a whole."""

    def __init__(self, forward: Callable[..., Tensor], inputs: list[Tensor], pool: object) -> None:
        self.inputs = [each.clone() for each in inputs]
        self.graph = torch.cuda.CUDAGraph()
        forward(*self.inputs)  # libraries set themselves up on a first call, which must not be recorded
        with torch.cuda.graph(self.graph, pool=pool, capture_error_mode="thread_local"):  # type: ignore[arg-type]
            self.output = forward(*self.inputs)
        self.finished = [torch.cuda.Event(), torch.cuda.Event()]

    def __call__(self, inputs: list[Tensor]) -> Tensor:
        """The result lasts only until any graph of the pool next runs."""
        # Feed the device, yet stay at most two passes ahead: a new request has to queue behind them.
        self.finished.reverse()
        self.finished[0].synchronize()
        for fixed, given in zip(self.inputs, inputs, strict=True):
            fixed.copy_(given)
        self.graph.replay()
        self.finished[0].record()
        return self.output


class Bucketed:
    """A `Denoise` that pads the rows, their width and the wanted positions of each to a bucket."""

    def __init__(self, denoiser: Denoiser, compiled: bool = False) -> None:
        self.denoiser = denoiser
        self.forward: Forward = torch.compile(self._forward, dynamic=True) if compiled else self._forward
        self.graphs: dict[tuple[int, int, int, bool], Graph] = {}
        self.pool = torch.cuda.graph_pool_handle() if denoiser.transformer.head.is_cuda else None

    def __call__(
        self, tokens: Tensor, lengths: Ints, levels: Floats, wanted: Ints, labels: Ints | None = None
    ) -> Tensor:
        device, counts = tokens.device, count_by_row(wanted, lengths)
        rows = bucket(len(lengths))
        width = min(bucket(int(lengths.max())), self.denoiser.transformer.max_length)
        picks = min(max(4, bucket(int(counts.max()))), width)
        spare, padded = (0, rows - len(lengths)), bool(lengths.min() < width)
        wanted_cells = wanted + (np.arange(len(lengths)) * width - starts_of(lengths)).repeat(counts)
        answers = Grid.sized(counts, rows, picks, device)
        inputs = [
            Grid.sized(lengths, rows, width, device).spread(tokens),
            upload(np.pad(lengths, spare, constant_values=width), device),
            upload(np.pad(levels, spare).astype(np.float32), device),
            answers.spread(upload(wanted_cells, device)),
            upload(np.full(rows, NO_LABEL) if labels is None else np.pad(labels, spare), device),
        ]

        def forward(
            tokens: Tensor, lengths: Tensor, levels: Tensor, wanted: Tensor, labels: Tensor
        ) -> Tensor:
            return self.forward(tokens, lengths, levels, wanted, labels, padded)

        shape = rows, width, picks, padded
        if self.pool and shape not in self.graphs and len(self.graphs) < MOST_GRAPHS:
            self.graphs[shape] = Graph(forward, inputs, self.pool)
        return answers.collect(self.graphs[shape](inputs) if shape in self.graphs else forward(*inputs))

    def _forward(
        self, tokens: Tensor, lengths: Tensor, levels: Tensor, wanted: Tensor, labels: Tensor, padded: bool
    ) -> Tensor:
        layout = Layout.padded(lengths, tokens.shape[1], labels)
        if not padded:  # the fastest attention kernel takes no mask
            layout = replace(layout, visible=None)
        picks = Wanted(wanted.flatten(), Grid(wanted.shape[0], wanted.shape[1]))
        return self.denoiser.forward(tokens.flatten(), levels, layout, picks)
