"""A pretrained model's tokenizer: WordPiece, byte-level BPE or SentencePiece's Unigram.

The `tokenizers` library cuts the text. Whatever marks the scheme uses, a token here is the text that it
stands for, with a space in front if it begins a word: " walk" and "ing".
"""

import codecs
import json
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np

from jumpflow.models.errors import InputError
from jumpflow.models.sequences import Bools, Sequences
from jumpflow.models.tokenizer import BLANK, Tokenizer, normalize

WORD, REST = -2, -3  # blanks for a token that begins a word, and for one that does not

# Byte-level BPE writes a printable byte as itself, and the others as the characters from 256 on.
PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
BYTES = {chr(byte): byte for byte in PRINTABLE} | {
    chr(256 + index): byte for index, byte in enumerate(sorted(set(range(256)) - set(PRINTABLE)))
}

# WordPiece does not record the spaces around punctuation, so they are put back by custom.
CLOSING, OPENING, JOINING = frozenset(".,;:!?%)]}”"), frozenset("([{$“"), frozenset("'’-/")


def ideograph(text: str) -> bool:
    return len(text) == 1 and unicodedata.name(text, "").startswith("CJK")


def in_word(character: str) -> bool:
    """Whether it is of a word that spaces set apart."""
    return character.isalnum() and not ideograph(character)


def unknown(text: str, position: int) -> InputError:
    return InputError(
        "unknown_token", f"{text[:60]!r} at character {position} is not in this model's vocabulary"
    )


class Scheme:
    """A tokenizer's definition in the library's JSON, which holds no code."""

    def __init__(self, definition: str) -> None:
        from tokenizers import Tokenizer as Cutter

        try:
            self.cutter = Cutter.from_str(definition)
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # the library's panics are no Exception
            raise ValueError(f"its tokenizer cannot be read ({error})") from None
        parts = json.loads(definition)
        model, splitting = parts["model"], json.dumps(parts.get("pre_tokenizer"))
        self.wordpiece, self.bytewise = model.get("type") == "WordPiece", '"ByteLevel"' in splitting
        read = self._reader(model, splitting)
        self.pieces = {index: read(name) for name, index in self.cutter.get_vocab().items()}  # as bytes
        self.texts = {index: piece.decode(errors="backslashreplace") for index, piece in self.pieces.items()}

    def _reader(self, model: dict[str, Any], splitting: str) -> Callable[[str], bytes]:
        if self.wordpiece:
            mark = model["continuing_subword_prefix"]
            return lambda name: (
                name.removeprefix(mark) if name[:-1].startswith(mark) else f" {name}"
            ).encode()
        if model.get("type") == "BPE" and self.bytewise:
            return lambda name: bytes(BYTES.get(character, 0) for character in name)
        if model.get("type") == "Unigram" and '"Metaspace"' in splitting and not model.get("byte_fallback"):
            return lambda name: name.replace("▁", " ").encode()
        raise ValueError(
            f"its tokenizer is {model.get('type')} of a kind that is not WordPiece, byte-level BPE or Unigram"
        )


@dataclass(frozen=True)
class Subwords(Tokenizer):
    """`vocabulary` may leave out any of the definition's tokens, and text that needs one is an error."""

    definition: str = ""

    @classmethod
    def checked(cls, vocabulary: tuple[str, ...], definition: str) -> Self:
        tokenizer = cls(vocabulary, "subword", definition=definition)
        if not all(tokenizer._pieces):
            raise ValueError("its vocabulary has tokens that its tokenizer lacks")
        return tokenizer

    @cached_property
    def _scheme(self) -> Scheme:
        return Scheme(self.definition)

    @cached_property
    def _pieces(self) -> list[bytes]:
        by_text = dict(zip(self._scheme.texts.values(), self._scheme.pieces.values(), strict=True))
        return [by_text.get(token, b"") for token in self.vocabulary]

    @cached_property
    def _adds_space(self) -> bool:
        """Whether a text's first word is cut as if a space came before it."""
        scheme = self._scheme
        first = scheme.cutter.encode("a", add_special_tokens=False).ids[:1]
        return not scheme.bytewise or any(scheme.texts[index].startswith(" ") for index in first)

    @cached_property
    def cut(self) -> Callable[[str], Sequence[str]]:
        return self._cut

    def _cut(self, text: str) -> list[str]:
        cutter, texts = self._scheme.cutter, self._scheme.texts
        for odd in {each for each in text if each == "\ufffd" or not (each.isprintable() or each.isspace())}:
            # The library refuses half a surrogate pair, and some schemes drop control characters unsaid.
            if unicodedata.category(odd) == "Cs" or not cutter.encode(odd, add_special_tokens=False).ids:
                raise unknown(odd, text.index(odd))
        encoding = cutter.encode(text, add_special_tokens=False)
        tokens = [texts[index] for index in encoding.ids]
        for token, (start, end) in zip(tokens, encoding.offsets, strict=True):
            if token not in self._ids:
                raise unknown(text[start:end], start)
        return tokens

    def cut_if_known(self, text: str) -> Sequence[str]:
        """No tokens, for a text that needs one that the vocabulary lacks."""
        try:
            return self._cut(text)
        except InputError:
            return ()

    def encode_prefix(self, text: str) -> list[int]:
        """A space at its end is a word still to come."""
        return self._before_word(text, True) if text.endswith(" ") else self.encode_part(text, True)

    def encode_suffix(self, text: str) -> list[int]:
        """It begins a word. The end of a word is asked for with a template."""
        return self.encode_part(" " * in_word(text[:1]) + text, False)

    def encode_template(self, template: str, blank: str) -> list[int]:
        *parts, last = template.split(blank)
        tokens: list[int] = []
        for part in parts:
            if part.endswith(" "):
                tokens += self._before_word(part, not tokens)
            elif part:
                free = self._scheme.wordpiece and not in_word(part[-1])
                tokens += [*self.encode_part(part, not tokens), BLANK if free else REST]
            else:
                tokens.append(BLANK if tokens else WORD if self._adds_space else REST)
        return tokens + self.encode_part(last, not tokens)

    def _before_word(self, text: str, at_start: bool) -> list[int]:
        return [*self.encode_part(text.removesuffix(" "), at_start), WORD]

    def encode_part(self, text: str, at_start: bool) -> list[int]:
        tokens = self._cut(normalize(text))
        goes_on = in_word(text[:1]) if self._scheme.wordpiece else not text[:1].isspace()
        if at_start or not (tokens and goes_on and self._adds_space):
            return self._look_up(tokens)
        end = next((place for place, token in enumerate(tokens) if place and token[0] == " "), len(tokens))
        return self._look_up([*self._rest_of_word("".join(tokens[:end]).lstrip(" ")), *tokens[end:]])

    def _rest_of_word(self, letters: str) -> Iterator[str]:
        """By the longest pieces that fit, as WordPiece does. The library cuts only whole words."""
        while letters:
            starts = (letters[:end] for end in range(min(len(letters), self._widest), 0, -1))
            yield (piece := next(filter(self._ids.__contains__, starts), letters[0]))
            letters = letters[len(piece) :]

    @cached_property
    def barred(self) -> dict[int, Bools]:
        spaced = np.array([token.startswith(" ") for token in self.vocabulary])
        empty = np.array([token.isspace() for token in self.vocabulary])
        marks = np.array(
            [self._scheme.wordpiece and token[1:] in CLOSING | JOINING for token in self.vocabulary]
        )
        return {WORD: ~spaced | empty | marks, REST: spaced & ~marks}

    def ids_of(self, token: str) -> list[int]:
        """With a space before it and without, in the case that the model reads it in."""
        token = normalize(token)
        if token not in self._ids and f" {token}" not in self._ids:
            token = "".join(self._cut(token)).strip() or token
        return self._look_up([each for each in (token, f" {token}") if each in self._ids] or [token])

    def spell(self, row: Sequence[int]) -> list[str | None]:
        """A character whose bytes lie in several tokens is shown with the last of them."""
        decoder, masked = codecs.getincrementaldecoder("utf-8")("replace"), len(self)
        texts = [
            None if token == masked else decoder.decode(self._pieces[token], final=following == masked)
            for token, following in pairwise([*row, masked])
        ]
        if self._scheme.wordpiece:
            texts = [texts[0], *map(spaced_by_custom, texts, texts[1:])]
        if self._adds_space and texts[0]:
            texts[0] = texts[0].removeprefix(" ")
        return texts

    def split(self, sequences: Sequences) -> list[list[str]]:
        rows = np.split(sequences.tokens, sequences.starts[1:])[: len(sequences)]
        return [[text or "" for text in self.spell(row.tolist())] for row in rows]


def spaced_by_custom(before: str | None, text: str | None) -> str | None:
    if text is None or not text.startswith(" "):
        return text
    left, right = (before or "a").strip(), text[1:]
    joined = right in CLOSING or left in OPENING or left in JOINING or (ideograph(left) and ideograph(right))
    return right if joined or (right in JOINING and left not in CLOSING) else text
