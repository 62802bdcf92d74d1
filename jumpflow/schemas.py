"""What goes over the wire. The service and the command line share these."""

from typing import Annotated, Any, Literal, NotRequired

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

Seed = Annotated[int, Field(ge=0, lt=2**64)]
Name = Annotated[str, Field(max_length=255)]
Given = Annotated[str, Field(max_length=65_536)]


class Request(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False, use_attribute_docstrings=True)

    model: Name | None = None
    """A name from /models. Absent: the first one served."""
    label: Name | None = None
    """One of the model's labels. Absent: any, as in the training data."""
    timeout: Annotated[float, Field(gt=0)] | None = None
    """Seconds after which to give up, if that is sooner than the server's own deadline."""


class SampleRequest(Request):
    n: Annotated[int, Field(ge=1)] = 1
    """How many samples."""
    steps: Annotated[int, Field(ge=1)] | None = None
    """The number of Euler steps. Absent: the model's default."""
    seed: Seed | None = None
    """Sample i depends only on the model, the options, the seed and i. Absent: chosen and returned."""
    length: Annotated[int, Field(ge=1)] | None = None
    """In tokens. Absent: drawn from the model."""
    temperature: Annotated[float, Field(ge=0, le=1000)] = 1.0
    """Below 1 favours likely tokens; 0 takes the likeliest."""
    top_p: Annotated[float, Field(gt=0, le=1)] = 1.0
    """Draw only from the likeliest tokens that together have this probability."""
    loglik: bool = False
    """Add each sample's exact log-likelihood under the flow."""
    method: Literal["dfm", "flow"] = "dfm"
    """dfm: Euler steps with the denoiser. flow: the very distribution that /loglik scores."""
    corrector: Annotated[float, Field(ge=0, le=1000)] = 0.0
    """How strongly tokens are sent back to noise on the way, to be drawn again."""
    order: Literal["random", "confidence"] = "random"
    """random is Euler's law. confidence reveals the surest tokens first, and is not."""
    prefix: Given | None = None
    """Every sample begins with this."""
    suffix: Given | None = None
    """Every sample ends with this."""
    template: Given | None = None
    """Each blank in it is filled with one token, and the rest is kept."""
    blank: Annotated[str, Field(min_length=1, max_length=32)] = "_"
    """What marks a blank in the template."""
    guidance: Annotated[float, Field(ge=0, le=100)] = 1.0
    """With a label: 0 ignores it, 1 conditions on it, and more exaggerates it."""
    exclude: Annotated[
        list[Annotated[Name, Field(min_length=1)]], Field(max_length=65_536, fail_fast=True)
    ] = []
    """Tokens never to draw."""
    unique: bool = False
    """No sample repeats another of the reply."""
    novel: bool = False
    """No sample is in the training data. The model must be trained with --fingerprints."""
    valid_only: bool = False
    """Only molecules that RDKit accepts. For a SMILES model."""
    stream: bool = False
    """Reply with server-sent events, as tokens appear."""


class LoglikRequest(Request):
    sequences: Annotated[list[str], Field(fail_fast=True)]
    """The texts to score."""
    per_token: bool = False
    """Add the terms that sum to each log-likelihood."""
    method: Literal["flow", "elbo"] = "flow"
    """flow: exact. elbo: an estimate of the denoiser's lower bound."""
    draws: Annotated[int, Field(ge=2)] | None = None
    """For elbo: the corruptions of each sequence to average over. Absent: 64."""
    seed: Seed | None = None
    """For elbo. Absent: chosen and returned."""


def explain(error: ValidationError) -> tuple[str, str]:
    """The code and message for a request's first fault. Its values, which may be anything, are not echoed."""
    first = error.errors(include_url=False, include_input=False, include_context=False)[0]
    field = ".".join(map(str, first["loc"]))[:100] or "the body"
    if first["type"] == "json_invalid":
        return "invalid_json", f"the body is not valid JSON in UTF-8: {first['msg'].partition(': ')[2]}"
    if first["type"] == "extra_forbidden":
        return "invalid_request", f"{field}: no such field"
    return "invalid_request", f"{field}: {first['msg']}"


class Error(TypedDict):
    code: str
    message: str


class ErrorReply(TypedDict):
    error: Error


class Sample(TypedDict):
    text: str
    length: int
    loglik: NotRequired[float | None]


class Draft(TypedDict):
    """A sample on its way. A token is null while it is masked."""

    index: int
    tokens: list[str | None]


class Step(TypedDict):
    """A stream's event `step`: the samples that a pass has moved. A slow reader is sent fewer."""

    drafts: list[Draft]


class Usage(TypedDict):
    tokens: int
    passes: int


class SampleReply(TypedDict):
    model: str
    revision: str
    seed: int
    steps: int | None
    samples: list[Sample]
    usage: Usage


class Score(TypedDict):
    """`loglik` is in nats and includes the length's probability. Where it is null, `error` says why."""

    loglik: float | None
    length: NotRequired[int]
    bits_per_token: NotRequired[float]
    percentile: NotRequired[float]
    stderr: NotRequired[float]
    tokens: NotRequired[list[str]]
    token_logliks: NotRequired[list[float]]
    length_loglik: NotRequired[float]
    token_terms: NotRequired[str]
    error: NotRequired[Error]


class LoglikReply(TypedDict):
    model: str
    revision: str
    exact: bool
    results: list[Score]
    seed: NotRequired[int]
    draws: NotRequired[int]
    steps: NotRequired[int | None]


class ModelInfo(TypedDict):
    name: str
    revision: str
    max_length: int
    labels: list[str]
    label_shares: list[float]
    tokens: str
    fingerprints: bool
    valid_only: bool
    methods: list[str]
    vocabulary: list[str]
    source: str | None
    schedule: str | None
    steps: int
    device: str
    precision: str
    report: dict[str, Any]


class ModelsReply(TypedDict):
    models: list[ModelInfo]
    limits: dict[str, int]
