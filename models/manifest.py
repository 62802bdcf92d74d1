"""The JSON inside a checkpoint: everything but the weights."""

from dataclasses import asdict
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt

from jumpflow.models.denoiser import Denoiser, Source
from jumpflow.models.flow import Flow
from jumpflow.models.layers import LAYERS, Layer, LayerKind
from jumpflow.models.ngrams import Ngrams
from jumpflow.models.schedules import SCHEDULES, ScheduleName
from jumpflow.models.stages import Order, StageNetwork
from jumpflow.models.tokenizer_spec import TokenizerSpec
from jumpflow.models.transformer import Size

FORMAT = 1


class Part(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class DenoiserSpec(Part):
    architecture: Literal["transformer"] = "transformer"
    size: Size
    source: Source
    schedule: ScheduleName = "linear"

    @classmethod
    def of(cls, denoiser: Denoiser) -> Self:
        return cls(size=denoiser.transformer.size, source=denoiser.source, schedule=denoiser.schedule.name)

    def build(self, vocab: int, max_length: int) -> Denoiser:
        return Denoiser(self.size, vocab, max_length, self.source, schedule=SCHEDULES[self.schedule])


class StageSpec(Part):
    architecture: Literal["stage-transformer"] = "stage-transformer"
    size: Size
    stages: Annotated[int, Field(ge=1, lt=2**31)]
    reverse: bool
    offset: Annotated[int, Field(ge=0, le=1)] = 0
    ngrams: NonNegativeInt = 0

    @classmethod
    def of(cls, network: StageNetwork) -> Self:
        ngrams = len(network.ngrams.entries) if network.ngrams else 0
        return cls(size=network.transformer.size, ngrams=ngrams, **asdict(network.order))

    def build(self, vocab: int, max_length: int, outputs: int | None = None) -> StageNetwork:
        order = Order(self.stages, self.reverse, self.offset)
        network = StageNetwork(self.size, vocab, max_length, order, outputs=outputs)
        if self.ngrams:
            network.ngrams = Ngrams(self.ngrams, vocab, self.size.width)
        return network


class LayerSpec(Part):
    kind: LayerKind
    conditioner: StageSpec

    def build(self, vocab: int, max_length: int) -> Layer:
        kind = LAYERS[self.kind]
        return kind(self.conditioner.build(vocab, max_length, kind.outputs(vocab)))


class FlowSpec(Part):
    base: StageSpec
    layers: list[LayerSpec]

    @classmethod
    def of(cls, flow: Flow) -> Self:
        layers = [
            LayerSpec(kind=layer.kind, conditioner=StageSpec.of(layer.conditioner)) for layer in flow.layers
        ]
        return cls(base=StageSpec.of(flow.base), layers=layers)

    def build(self, vocab: int, max_length: int) -> Flow:
        layers = [layer.build(vocab, max_length) for layer in self.layers]
        return Flow(self.base.build(vocab, max_length), layers)


class Manifest(Part):
    tokenizer: TokenizerSpec
    length_probabilities: Annotated[list[Annotated[float, Field(gt=0, le=1)]], Field(min_length=1)]
    denoiser: DenoiserSpec | None
    flow: FlowSpec | None
    steps: PositiveInt
    validation_bits: tuple[float, ...]
    report: dict[str, Any]

    def least_weights(self) -> int:
        """A lower bound on the weights that these networks need, known without building them."""
        networks = [(self.denoiser.size, 0)] if self.denoiser else []
        if self.flow:
            specs = self.flow.base, *(layer.conditioner for layer in self.flow.layers)
            networks += [(spec.size, spec.ngrams) for spec in specs]
        rows = 2 * (len(self.tokenizer.vocabulary) + len(self.length_probabilities))
        return sum(size.weights + rows * size.width + ngrams for size, ngrams in networks)
