"""The shape of a flow, and how its layers are fitted."""

from dataclasses import dataclass
from typing import Literal

from jumpflow.models.errors import InputError
from jumpflow.models.layers import LayerKind
from jumpflow.models.stages import Order

BLOCK_STAGES = 16
TEMPERATURE = 0.1


@dataclass(frozen=True)
class FlowChoices:
    """Each field is a flag of `jumpflow train`. None: not given."""

    base: Literal["autoregressive", "factorized", "blocks"] = "autoregressive"
    stages: int | None = None
    ngrams: bool = True
    layers: int | None = None
    flow: Literal["autoregressive", "bipartite"] | None = None
    scale: bool = False
    rank: bool = False
    fitting: Literal["both", "cross-entropy", "straight-through"] | None = None
    temperature: float | None = None
    gumbel: bool = False

    def __post_init__(self) -> None:
        for_gradients = self.scale or self.gumbel or self.temperature is not None
        for wrong, message in [
            (self.stages and self.base != "blocks", "--stages needs --base blocks"),
            (
                self.layers == 0 and (self.flow or self.rank or self.fitting or for_gradients),
                "--layers 0 leaves no layer for the other options to shape",
            ),
            (
                self.rank and self.fitting not in (None, "cross-entropy"),
                "--rank layers have no gradient, so --fitting must be cross-entropy",
            ),
            (
                for_gradients and not self.by_straight_through,
                "--scale, --gumbel and --temperature need straight-through, "
                "which --rank and --fitting cross-entropy leave out",
            ),
            (
                self.temperature is not None and not 1e-3 <= self.temperature <= 1e3,
                "--temperature must be from 0.001 to 1000",
            ),
        ]:
            if wrong:
                raise InputError("bad_option", message)

    @property
    def kind(self) -> LayerKind:
        return "rank" if self.rank else "affine" if self.scale else "shift"

    @property
    def by_cross_entropy(self) -> bool:
        return self.fitting != "straight-through"

    @property
    def by_straight_through(self) -> bool:
        return self.fitting != "cross-entropy" and not self.rank

    @property
    def bipartite(self) -> bool:
        """An autoregressive layer would undo the parallel sampling that blocks are for."""
        return self.flow == "bipartite" if self.flow else self.base == "blocks"

    def base_order(self, max_length: int) -> Order:
        stages = {"autoregressive": max_length, "factorized": 1, "blocks": self.stages or BLOCK_STAGES}
        return Order(stages[self.base])

    def layer_orders(self, max_length: int) -> list[Order]:
        """From the data's side."""
        strong = self.base != "factorized"
        count = self.layers or (4 if self.bipartite and not strong else 1)
        # Directions alternate. A left-to-right layer adds nothing next to a left-to-right base.
        directions = [(count - index if strong else index) % 2 == 1 for index in range(count)]
        if not self.bipartite:
            return [Order(max_length, reverse) for reverse in directions]
        # Any four layers in a row reach both halves from both sides, whether the length is odd or even.
        return [Order(2, reverse, offset=index // 2 % 2) for index, reverse in enumerate(directions)]
