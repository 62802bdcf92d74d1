"""The JSON inside a checkpoint: everything but the weights."""

from dataclasses import asdict
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt, model_validator

from jumpflow.models.denoiser import Denoiser, Source
from jumpflow.models.encoder import EncoderSize
from jumpflow.models.flow import Flow
from jumpflow.models.layers import LAYERS, Layer, LayerKind
from jumpflow.models.ngrams import Ngrams
from jumpflow.models.schedules import SCHEDULES, ScheduleName
from jumpflow.models.stages import Order, StageNetwork
from jumpflow.models.tokenizer_spec import TokenizerSpec
from jumpflow.models.transformer import Size

FORMAT = 1


Probability = Annotated[float, Field(gt=0, le=1)]


class Shape(NamedTuple):
    """What all the networks of a model have in common."""

    vocab: int
    max_length: int
    labels: int


class Part(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class DenoiserSpec(Part):
    architecture: Literal["transformer", "encoder"] = "transformer"
    size: Size | EncoderSize
    source: Source
    schedule: ScheduleName = "linear"

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        encoder = self.architecture == "encoder"
        if encoder != isinstance(self.size, EncoderSize) or (encoder and self.source != "mask"):
            raise ValueError("its size or its source is not of its architecture")
        return self

    @classmethod
    def of(cls, denoiser: Denoiser) -> Self:
        size = denoiser.transformer.size
        return cls(
            architecture="encoder" if isinstance(size, EncoderSize) else "transformer",
            size=size,
            source=denoiser.source,
            schedule=denoiser.schedule.name,
        )

    def build(self, shape: Shape) -> Denoiser:
        vocab, max_length, labels = shape
        return Denoiser(self.size, vocab, max_length, self.source, 0, SCHEDULES[self.schedule], labels)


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

    def build(self, shape: Shape, outputs: int | None = None) -> StageNetwork:
        vocab, max_length, labels = shape
        order = Order(self.stages, self.reverse, self.offset)
        network = StageNetwork(self.size, vocab, max_length, order, outputs=outputs, labels=labels)
        if self.ngrams:
            network.ngrams = Ngrams(self.ngrams, vocab, self.size.width)
        return network


class LayerSpec(Part):
    kind: LayerKind
    conditioner: StageSpec

    def build(self, shape: Shape) -> Layer:
        kind = LAYERS[self.kind]
        return kind(self.conditioner.build(shape, kind.outputs(shape.vocab)))


class FlowSpec(Part):
    base: StageSpec
    layers: list[LayerSpec]

    @classmethod
    def of(cls, flow: Flow) -> Self:
        layers = [
            LayerSpec(kind=layer.kind, conditioner=StageSpec.of(layer.conditioner)) for layer in flow.layers
        ]
        return cls(base=StageSpec.of(flow.base), layers=layers)

    def build(self, shape: Shape) -> Flow:
        return Flow(self.base.build(shape), [layer.build(shape) for layer in self.layers])


class LabelSpec(Part):
    name: str
    share: Probability
    length_probabilities: list[Probability]


class Manifest(Part):
    tokenizer: TokenizerSpec
    length_probabilities: Annotated[list[Probability], Field(min_length=1)]
    denoiser: DenoiserSpec | None
    flow: FlowSpec | None
    steps: PositiveInt
    validation_bits: tuple[float, ...]
    report: dict[str, Any]
    labels: list[LabelSpec] = []
    labelled_validation_bits: tuple[float, ...] = ()

    @model_validator(mode="after")
    def _labels_fit(self) -> Self:
        if any(len(label.length_probabilities) != self.shape.max_length for label in self.labels):
            raise ValueError("each label needs a probability for every length")
        return self

    @property
    def shape(self) -> Shape:
        return Shape(len(self.tokenizer.vocabulary), len(self.length_probabilities), len(self.labels))

    def least_weights(self) -> int:
        """A lower bound on the weights that these networks need, known without building them."""
        networks = [(self.denoiser.size, 0)] if self.denoiser else []
        if self.flow:
            specs = self.flow.base, *(layer.conditioner for layer in self.flow.layers)
            networks += [(spec.size, spec.ngrams) for spec in specs]
        return sum(size.least_weights(*self.shape) + ngrams for size, ngrams in networks)
