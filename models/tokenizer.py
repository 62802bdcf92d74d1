"""Text to tokens and back. A token is a character, a word, a SMILES atom or a piece learnt by BPE."""

import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from jumpflow.models.bpe import Merges, cutter
from jumpflow.models.errors import InputError
from jumpflow.models.sequences import Bools, Sequences
from jumpflow.models.smiles import TOKEN, Style, has_rdkit, parse, rewrite, rewrite_fragment

Kind = Literal["char", "word", "smiles", "bpe", "subword"]

BLANK = -1  # in a template
MOST_TOKENS = 30_000  # in a vocabulary that is trained here: every place holds a logit for each


def normalize(text: str) -> str:
    """Compose accents, so that both ways to write `é` are the same token."""
    return unicodedata.normalize("NFC", text)


@dataclass(frozen=True)
class Tokenizer:
    vocabulary: tuple[str, ...]
    kind: Kind = "char"
    smiles: Style | None = None  # where the sequences are molecules, how they were written
    merges: Merges = ()  # of BPE

    def __len__(self) -> int:
        return len(self.vocabulary)

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {token: index for index, token in enumerate(self.vocabulary)}

    @cached_property
    def _widest(self) -> int:
        """The most characters that a token can be typed in: composing shortens a text at most fourfold."""
        return 4 * (max(map(len, self.vocabulary)) + len(self.separator))

    @property
    def separator(self) -> str:
        """What stands between two tokens in a text."""
        return " " if self.kind == "word" else ""

    @cached_property
    def cut(self) -> Callable[[str], Sequence[str]]:
        """From a composed text to its tokens, known or not. A string is its own characters."""
        if self.kind == "bpe":
            return cutter(self.merges)
        return str if self.kind == "char" else str.split if self.kind == "word" else TOKEN.findall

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
        # The first check keeps long texts from composing and from RDKit, which both take quadratic time.
        if len(text) <= self._widest * max_length:
            text = normalize(text)
            tokens = self.cut(rewrite(text, self.smiles) if self.smiles else text)
            if not tokens:
                raise InputError("empty", "the sequence is empty")
            if len(tokens) <= max_length:
                return self._look_up(tokens)
        raise InputError("too_long", f"the sequence is longer than this model's {max_length} tokens")

    def _look_up(self, tokens: Sequence[str]) -> list[int]:
        try:
            return list(map(self._ids.__getitem__, tokens))
        except KeyError as error:
            (token,) = error.args
            message = f"{token[:60]!r} at position {tokens.index(token)} is not in this model's vocabulary"
            raise InputError("unknown_token", message) from None

    def encode_part(self, text: str, at_start: bool) -> list[int]:
        """The tokens of a piece of a sequence, such as a prefix."""
        text = normalize(text)
        return self._look_up(self.cut(rewrite_fragment(text, self.smiles, at_start) if self.smiles else text))

    def encode_prefix(self, text: str) -> list[int]:
        return self.encode_part(text, at_start=True)

    def encode_suffix(self, text: str) -> list[int]:
        return self.encode_part(text, at_start=False)

    def encode_template(self, template: str, blank: str) -> list[int]:
        *parts, last = template.split(blank)
        if self.kind == "bpe":  # the piece that fills a blank brings its own space
            parts = [part.removesuffix(" ") for part in parts]
        tokens: list[int] = []
        for part in parts:
            tokens += [*self.encode_part(part, at_start=not tokens), BLANK]
        return tokens + self.encode_part(last, at_start=not tokens)

    @cached_property
    def barred(self) -> dict[int, Bools]:
        """For each kind of blank besides BLANK that a prefix or template may hold, what cannot fill it."""
        return {}

    def ids_of(self, token: str) -> list[int]:
        """All that a user means by excluding this token. With BPE that includes it after a space."""
        token = normalize(token)
        spellings = [token, f" {token}"] if token and self.kind == "bpe" else [token]
        return self._look_up([each for each in spellings if each in self._ids] or [token])

    @property
    def checks_validity(self) -> bool:
        """Whether `is_valid` can be asked."""
        return self.smiles is not None and has_rdkit()

    def is_valid(self, text: str) -> bool:
        if self.smiles is None:
            raise InputError("invalid_request", "valid_only: needs a model trained with --tokens smiles")
        if not has_rdkit():
            raise InputError("invalid_request", "valid_only: needs RDKit; install jumpflow[chem]")
        return parse(text) is not None

    @cached_property
    def _names(self) -> list[str | None]:
        return [*self.vocabulary, None]

    def spell(self, row: Sequence[int]) -> list[str | None]:
        """An unfinished row's tokens as text, and None for each mask."""
        return [self._names[token] for token in row]

    def split(self, sequences: Sequences) -> list[list[str]]:
        """Each row's tokens, as text."""
        tokens = [self.vocabulary[token] for token in sequences.tokens.tolist()]
        spans = zip(sequences.starts.tolist(), sequences.lengths.tolist(), strict=True)
        return [tokens[start : start + length] for start, length in spans]

    def decode(self, sequences: Sequences) -> list[str]:
        return [self.separator.join(tokens) for tokens in self.split(sequences)]
