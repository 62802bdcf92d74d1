"""Byte-pair encoding over characters, by the `tokenizers` library. A space goes with the word after it."""

import json
from collections.abc import Callable, Iterable
from typing import Any

Merges = tuple[tuple[str, str], ...]

LONGEST_PIECE = 32
UNKNOWN = "\0unknown"  # no file holds NUL, so no piece is this


def around(model: Any) -> Any:
    from tokenizers import Tokenizer, pre_tokenizers

    tokenizer = Tokenizer(model)
    tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_next")
    return tokenizer


def learn_merges(texts: Iterable[str], vocab_size: int) -> Merges:
    from tokenizers import models
    from tokenizers.trainers import BpeTrainer

    tokenizer = around(models.BPE())
    trainer = BpeTrainer(
        vocab_size=vocab_size, min_frequency=2, max_token_length=LONGEST_PIECE, show_progress=False
    )
    tokenizer.train_from_iterator(texts, trainer)
    return tuple((left, right) for left, right in json.loads(tokenizer.to_str())["model"]["merges"])


def pieces_of(merges: Merges) -> list[str]:
    return sorted({piece for left, right in merges for piece in (left, right, left + right)})


def cutter(merges: Merges) -> Callable[[str], list[str]]:
    """Pieces are sliced from the text, so one that the library does not know is neither lost nor replaced."""
    from tokenizers import models

    ids = {piece: index for index, piece in enumerate([UNKNOWN, *pieces_of(merges)])}
    tokenizer = around(models.BPE(ids, list(merges), unk_token=UNKNOWN))

    def cut(text: str) -> list[str]:
        whole = text.encode(errors="replace").decode()  # the library refuses half a surrogate pair
        return [text[start:end] for start, end in tokenizer.encode(whole).offsets]

    return cut
