"""Our networks run the usual way: every position of a padded batch, at every step."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from flow_matching.path import MixtureDiscreteProbPath
from flow_matching.path.scheduler import PolynomialConvexScheduler
from flow_matching.solver import MixtureDiscreteEulerSolver
from torch import Tensor
from torch.nn import functional as F

from jumpflow.models.denoiser import Denoiser
from jumpflow.models.flow import Flow
from jumpflow.models.layout import Grid, Layout
from jumpflow.models.sequences import Floats, Ints, Sequences


def dense_layout(lengths: Ints, device: torch.device) -> Layout:
    layout = Layout.padded(torch.from_numpy(lengths).to(device), int(lengths.max()))
    return replace(layout, visible=None) if lengths.min() == lengths.max() else layout


class Solver:
    """The `flow_matching` package's Euler solver, driving our denoiser's dense forward pass."""

    def __init__(self, denoiser: Denoiser, compiled: bool = False) -> None:
        self.denoiser, self.masked = denoiser, denoiser.source == "mask"
        self.posterior = torch.compile(self._posterior, dynamic=False) if compiled else self._posterior
        self.before_pass: Callable[[], None] = lambda: None

    def _posterior(self, x: Tensor, t: Tensor, layout: Layout) -> Tensor:
        probabilities = self.denoiser.forward(x.flatten(), t, layout).softmax(-1).view(*x.shape, -1)
        if not self.masked:
            return probabilities
        hidden = (x == self.denoiser.vocab)[..., None]  # a revealed token is returned unchanged
        return F.pad(probabilities.mul_(hidden), (0, 1)).scatter_(2, x[..., None], (~hidden).float())

    @torch.inference_mode()
    def sample(self, lengths: Ints, steps: int) -> Tensor:
        """Padded samples (rows, longest), on the host."""
        vocab, device = self.denoiser.vocab, self.denoiser.transformer.head.device
        layout, shape = dense_layout(lengths, device), (len(lengths), int(lengths.max()))

        def model(x: Tensor, t: Tensor) -> Tensor:
            self.before_pass()
            return self.posterior(x, t, layout)

        path = MixtureDiscreteProbPath(PolynomialConvexScheduler(n=1.0))
        noise = torch.full(shape, vocab) if self.masked else torch.randint(vocab, shape)
        samples: Tensor = MixtureDiscreteEulerSolver(model, path, vocab + self.masked).sample(
            noise.to(device), step_size=None, time_grid=torch.linspace(0, 1, steps + 1)
        )
        return samples.cpu()


@torch.inference_mode()
def dense_token_logliks(flow: Flow, data: Sequences) -> Floats:
    grid = Grid.sized(data.lengths, len(data), int(data.lengths.max()), flow.device)
    layout = dense_layout(data.lengths, flow.device)
    x = grid.spread(torch.from_numpy(data.tokens).to(flow.device)).flatten()
    for layer in flow.layers:
        x = layer.encode(layer.conditioner(x, layout), x)
    terms = flow.base(x, layout).log_softmax(-1).gather(1, x[:, None])
    return np.asarray(grid.collect(terms).flatten().cpu(), np.float64)
