"""What an operator can set. docs/operations.md explains each."""

from dataclasses import dataclass, field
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
    queue_seconds: float | None = None
    timeout: float = 300
    transfer_seconds: float = 60
    stuck_seconds: float = 120
    drain_seconds: float = 0
    watch_seconds: float = 1
    api_key: str | None = field(default=None, repr=False)
    cors_origins: tuple[str, ...] = ()
    log_requests: bool = True
    limits: Limits = Limits()

    @property
    def longest_request(self) -> float:
        """The seconds to send one, to work on it and to read its reply."""
        return self.timeout + 2 * self.transfer_seconds
