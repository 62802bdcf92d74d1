"""The JSON inside a checkpoint: everything but the weights."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveInt

from jumpflow.models.denoiser import Denoiser, Source
from jumpflow.models.flow import Flow, Layer
from jumpflow.models.stages import StageNetwork
from jumpflow.models.transformer import Size

FORMAT = 1


class Part(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class TokenizerSpec(Part):
    kind: Literal["char"] = "char"
    vocabulary: Annotated[tuple[str, ...], Field(min_length=1)]


class DenoiserSpec(Part):
    architecture: Literal["transformer"] = "transformer"
    size: Size
    source: Source

    @classmethod
    def of(cls, denoiser: Denoiser) -> Self:
        return cls(size=denoiser.transformer.size, source=denoiser.source)

    def build(self, vocab: int, max_length: int) -> Denoiser:
        return Denoiser(self.size, vocab, max_length, self.source)


class StageSpec(Part):
    architecture: Literal["stage-transformer"] = "stage-transformer"
    size: Size
    stages: Annotated[int, Field(ge=1, lt=2**31)]
    reverse: bool

    @classmethod
    def of(cls, network: StageNetwork) -> Self:
        return cls(size=network.transformer.size, stages=network.stages, reverse=network.reverse)

    def build(self, vocab: int, max_length: int) -> StageNetwork:
        return StageNetwork(self.size, vocab, max_length, self.stages, self.reverse)


class LayerSpec(Part):
    kind: Literal["shift"] = "shift"
    conditioner: StageSpec


class FlowSpec(Part):
    base: StageSpec
    layers: list[LayerSpec]

    @classmethod
    def of(cls, flow: Flow) -> Self:
        layers = [LayerSpec(conditioner=StageSpec.of(layer.conditioner)) for layer in flow.layers]
        return cls(base=StageSpec.of(flow.base), layers=layers)

    def build(self, vocab: int, max_length: int) -> Flow:
        layers = [Layer(layer.conditioner.build(vocab, max_length)) for layer in self.layers]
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
        sizes = [self.denoiser.size] if self.denoiser else []
        if self.flow:
            sizes += [self.flow.base.size, *(layer.conditioner.size for layer in self.flow.layers)]
        rows = 2 * (len(self.tokenizer.vocabulary) + len(self.length_probabilities))
        return sum(size.weights + rows * size.width for size in sizes)
