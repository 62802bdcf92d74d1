"""How to read a user's files."""

from dataclasses import dataclass
from typing import Literal

from jumpflow.models.errors import InputError

Format = Literal["text", "csv", "tsv", "jsonl", "smiles", "fasta", "a2m"]


@dataclass(frozen=True)
class Reading:
    """Each field is a flag."""

    format: Format | None = None
    encoding: str = "utf-8"
    column: str | None = None
    label_column: str | None = None
    header: bool = True
    tokens: Literal["char", "word", "smiles", "bpe"] | None = None  # None: characters, or the origin's
    vocab_size: int | None = None
    bins: str | None = None

    def __post_init__(self) -> None:
        if self.vocab_size is not None and self.tokens != "bpe":
            raise InputError("bad_option", "--vocab-size needs --tokens bpe")
        if self.bins is not None and self.label_column is None:
            raise InputError("bad_option", "--bins needs --label-column")
