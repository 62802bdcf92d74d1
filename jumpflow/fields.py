"""The requests' fields as keyword arguments, for type checkers. `jumpflow.schemas` says what each means."""

from typing import Literal, TypedDict


class Fields(TypedDict, total=False):
    model: str | None
    label: str | None
    timeout: float | None


class SampleFields(Fields, total=False):
    n: int
    steps: int | None
    seed: int | None
    length: int | None
    temperature: float
    top_p: float
    loglik: bool
    method: Literal["dfm", "flow"]
    corrector: float
    order: Literal["random", "confidence"]
    prefix: str | None
    suffix: str | None
    template: str | None
    blank: str
    guidance: float
    exclude: list[str]
    unique: bool
    novel: bool
    valid_only: bool


class LoglikFields(Fields, total=False):
    per_token: bool
    method: Literal["flow", "elbo"]
    draws: int | None
    seed: int | None
