"""Sampling the flow: draw from the base a stage at a time, then take each layer a stage at a time.

A pass computes only one stage's tokens. The keys and values of the earlier ones come from a cache, so a whole
sample costs the multiplications of scoring it once.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from jumpflow.models.draw import draw
from jumpflow.models.flow import Flow
from jumpflow.models.layout import Layout, Wanted, count_by_row, upload
from jumpflow.models.randomness import Keys, fork, uniforms
from jumpflow.models.runs import Crowd, Options, Run, run_through
from jumpflow.models.sequences import Ints, Sequences, positions_of, starts_of
from jumpflow.models.tokenizer import BLANK


@dataclass(frozen=True)
class FlowSampler:
    flow: Flow

    def sample(
        self, keys: Keys, lengths: Ints, options: Options, tokens: int = 8192, labels: Ints | None = None
    ) -> Sequences:
        return run_through(self.advance, keys, lengths, options, tokens, labels)

    def draft(self, run: Run) -> Callable[[], Ints]:
        """The run's present tokens, to be read later: `vocab` where there is none yet, or a latent one."""
        tokens, last, position = run.tokens, self.flow.networks[-1], positions_of(run.lengths)
        stage = last.order.stage(position, run.lengths.repeat(run.lengths) - 1 - position)
        final = run.done | (run.network == len(self.flow.layers)) & (stage < run.stage)
        return lambda: np.where(final, tokens.numpy(force=True), last.vocab)

    def passes(self, length: int) -> int:
        return sum(network.order.passes(length) for network in self.flow.networks)

    @torch.inference_mode()
    def advance(self, runs: Sequence[Run]) -> None:
        """One stage for each run. Runs that are in the same network share a pass, whatever their stages."""
        for run in runs:
            if not run.started:
                run.tokens = torch.zeros(run.size, dtype=torch.int64, device=self.flow.device)
                self._enter(run, 0)
        for index in sorted({run.network for run in runs if not run.done}, reverse=True):
            self._stage(index, Crowd([run for run in runs if run.network == index]))

    def _enter(self, run: Run, index: int) -> None:
        networks = self.flow.networks
        if index < len(networks):
            run.cache = networks[index].transformer.new_cache(run.size)
        run.network, run.stage, run.started, run.done = index, 0, True, index == len(networks)

    def _stage(self, index: int, crowd: Crowd) -> None:
        network, runs, device = self.flow.networks[index], crowd.runs, self.flow.device
        lengths, row, position = crowd.lengths, crowd.row_of_token, positions_of(crowd.lengths)
        now = np.array([run.stage for run in runs]).repeat(crowd.rows)
        (places,) = (network.order.stage(position, lengths[row] - 1 - position) == now[row]).nonzero()
        tokens = torch.cat([run.tokens for run in runs])
        cache = runs[0].cache if len(runs) == 1 else torch.cat([run.cache for run in runs], 1)
        if len(places):
            wanted = Wanted.of(places, lengths, device)
            layout = Layout.packed(lengths, device, crowd.labels)
            logits = network.extend(tokens, layout, upload(now, device), wanted, cache)
            if index == 0:
                drawn = from_base(logits, crowd, places, position[places])
            else:
                drawn = self._through_layer(index, logits, tokens, crowd, places)
            tokens.index_copy_(0, wanted.index, drawn)

        passes = np.add.reduceat(count_by_row(places, lengths) > 0, starts_of(crowd.rows), dtype=np.int64)
        sizes = crowd.sizes.tolist()
        parts = zip(runs, tokens.split(sizes), cache.split(sizes, 1), passes.tolist(), strict=True)
        for run, own_tokens, own_cache, own_passes in parts:
            if run.stage + 1 == network.order.passes(run.width):
                self._enter(run, index + 1)
            else:
                run.stage, run.cache = run.stage + 1, own_cache
            run.tokens, run.passes = own_tokens, run.passes + own_passes

    def _through_layer(
        self, index: int, logits: Tensor, tokens: Tensor, crowd: Crowd, places: Ints
    ) -> Tensor:
        layer, x = self.flow.layers[-index], tokens[upload(places, tokens.device)]
        y = layer.to_data(logits, x.clamp(max=layer.vocab - 1), tokens, crowd.lengths, places, crowd.labels)
        return torch.where(x == layer.vocab, x, y)  # a failed draw stays what it is: no token


def from_base(logits: Tensor, crowd: Crowd, places: Ints, position: Ints) -> Tensor:
    rows = crowd.row_of_token[places]
    numbers = uniforms(fork(crowd.keys[rows], position))
    drawn = draw(crowd.restrict(logits, places), numbers, crowd.temperatures[rows], crowd.top_ps[rows])
    if crowd.given is None:
        return drawn
    given = upload(crowd.given[places], drawn.device)
    return torch.where(given == BLANK, drawn, given)
