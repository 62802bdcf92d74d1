"""What an operator can set. docs/operations.md explains each."""

from dataclasses import dataclass
from typing import Literal

Precision = Literal["auto", "float32", "bfloat16", "int8"]


@dataclass(frozen=True)
class Limits:
    """The most that one request may ask for."""

    max_samples: int = 10_000
    max_steps: int = 16_384
    max_sequences: int = 10_000
    max_tokens: int = 5_000_000
    max_body_bytes: int = 8 * 2**20
    max_draws: int = 16_384


@dataclass(frozen=True)
class Settings:
    device: str = "auto"
    precision: Precision = "auto"
    compile: bool = False
    threads: int | None = None
    batching: bool = True
    batch_tokens: int | None = None
    max_queue: int = 2048
    stuck_seconds: float = 120
    limits: Limits = Limits()
