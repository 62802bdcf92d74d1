"""What a user asks of `jumpflow train`."""

from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Literal

from jumpflow.models.errors import InputError
from jumpflow.training.denoising import DenoiserChoices
from jumpflow.training.flow_choices import FlowChoices
from jumpflow.training.reading import Reading

# Where the data is and how it is read show in the sequences themselves.
NOT_OF_THE_PLAN = "data", "valid", "reading", "out", "resume", "fingerprints"


@dataclass(frozen=True)
class Request:
    data: Path
    out: Path
    valid: Path | None = None
    minutes: float = 10
    seed: int = 0
    only: Literal["denoiser", "flow"] | None = None
    max_length: int | None = None
    denoiser_share: float = 0.5
    denoiser: DenoiserChoices = field(default_factory=DenoiserChoices)
    flow: FlowChoices = field(default_factory=FlowChoices)
    reading: Reading = field(default_factory=Reading)
    resume: bool = False
    fingerprints: bool = False
    origin: str | None = None  # --from

    def __post_init__(self) -> None:
        if not (0 < self.minutes < 1e6 or (self.origin and self.minutes == 0)):
            raise InputError("bad_option", "--minutes must be above 0 and below a million, or 0 with --from")
        if self.origin == "":
            raise InputError("bad_option", "--from needs a name, a folder or a checkpoint")
        if not 0.01 <= self.denoiser_share <= 0.99 or (self.only and self.denoiser_share != 0.5):
            raise InputError(
                "bad_option", "--denoiser-share must be from 0.01 to 0.99, and needs both networks"
            )
        if self.only:
            name, unused = ("flow", self.flow) if self.only == "denoiser" else ("denoiser", self.denoiser)
            for option in fields(unused):
                if getattr(unused, option.name) != option.default:
                    message = f"--{option.name} shapes the {name}, and only the {self.only} is trained"
                    raise InputError("bad_option", message)

    @property
    def shares(self) -> dict[str, float]:
        """Of the time."""
        denoiser = float(self.only == "denoiser") if self.only else self.denoiser_share
        return {"denoiser": denoiser, "flow": 1 - denoiser}

    @property
    def plan(self) -> dict[str, str]:
        """The flags that shape training, with their values as a message shows them."""
        options = {name: value for name, value in asdict(self).items() if name not in NOT_OF_THE_PLAN}
        options |= {**options.pop("denoiser"), **options.pop("flow"), "minutes": float(self.minutes)}
        options["from"] = options.pop("origin")
        return {
            f"--{name.replace('_', '-')}": "absent" if value is None else str(value)
            for name, value in options.items()
        }
