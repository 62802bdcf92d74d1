"""Text to tokens and back, one token a character."""

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from jumpflow.models.errors import InputError
from jumpflow.models.sequences import Sequences

BLANK = -1  # in a template


def normalize(text: str) -> str:
    """Compose accents, so that both ways to write `é` are the same token."""
    return unicodedata.normalize("NFC", text)


@dataclass(frozen=True)
class Tokenizer:
    vocabulary: tuple[str, ...]
    kind: str = "char"

    @classmethod
    def fit(cls, texts: Iterable[str]) -> Self:
        return cls(tuple(sorted(set(normalize("\n".join(texts))) - {"\n"})))

    def __len__(self) -> int:
        return len(self.vocabulary)

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {token: index for index, token in enumerate(self.vocabulary)}

    def encode(self, texts: Sequence[str], max_length: int) -> tuple[Sequences, dict[int, InputError]]:
        """Return the texts that can be encoded, in order, and by index the reason why each other cannot."""
        tokens: list[int] = []
        lengths = []
        errors = {}
        for index, text in enumerate(texts):
            try:
                ids = self._encode(text, max_length)
            except InputError as error:
                errors[index] = error.with_traceback(None)
            else:
                tokens += ids
                lengths.append(len(ids))
        return Sequences(np.array(tokens, np.int64), np.array(lengths, np.int64)), errors

    def _encode(self, text: str, max_length: int) -> list[int]:
        if not text:
            raise InputError("empty", "the sequence is empty")
        # Composing shortens a text at most fourfold, and takes quadratic time on a long run of accents.
        if len(text) > 4 * max_length or len(text := normalize(text)) > max_length:
            raise InputError("too_long", f"the sequence is longer than this model's {max_length} tokens")
        try:
            return list(map(self._ids.__getitem__, text))
        except KeyError as error:
            (token,) = error.args
            message = f"{token!r} at position {text.index(token)} is not in this model's vocabulary"
            raise InputError("unknown_token", message) from None

    def encode_part(self, text: str, at_start: bool) -> list[int]:
        """The tokens of a piece of a sequence, such as a prefix, just as it is written."""
        return self._encode(text, len(text)) if text else []

    def encode_template(self, template: str, blank: str) -> list[int]:
        first, *others = template.split(blank)
        tokens = self.encode_part(first, at_start=True)
        for part in others:
            tokens += [BLANK, *self.encode_part(part, at_start=False)]
        return tokens

    def ids_of(self, token: str) -> list[int]:
        """All that a user means by excluding this token."""
        return self._encode(token, 1)

    @property
    def checks_validity(self) -> bool:
        """Whether `is_valid` can be asked."""
        return False

    def is_valid(self, text: str) -> bool:
        raise InputError("invalid_request", "valid_only: needs a model trained with --tokens smiles")

    def split(self, sequences: Sequences) -> list[list[str]]:
        """Each row's tokens, as text."""
        tokens = [self.vocabulary[token] for token in sequences.tokens.tolist()]
        spans = zip(sequences.starts.tolist(), sequences.lengths.tolist(), strict=True)
        return [tokens[start : start + length] for start, length in spans]

    def decode(self, sequences: Sequences) -> list[str]:
        return ["".join(tokens) for tokens in self.split(sequences)]
