"""A user's file, as sequences to train and validate on."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain, compress, count
from pathlib import Path
from typing import Any

import numpy as np

from jumpflow.models import bpe, smiles
from jumpflow.models.encoder import FRAME, EncoderSize
from jumpflow.models.errors import InputError
from jumpflow.models.model import Model
from jumpflow.models.sequences import Floats, Ints, Sequences
from jumpflow.models.subwords import Subwords
from jumpflow.models.tokenizer import MOST_TOKENS, Tokenizer
from jumpflow.training.families import family_weights
from jumpflow.training.labels import bin_names, choose_edges, lookalikes
from jumpflow.training.reading import Reading
from jumpflow.training.splitting import hashes_of, hold_out, repeats_dominate, select
from jumpflow.training.texts import Texts, leave_out, read_texts

LONGEST = 4096  # attention's time and memory grow with the square of the length
BPE_VOCAB_SIZE = 1000
FOREIGN = "text that the pretrained tokenizer cannot write"


@dataclass(frozen=True)
class Corpus:
    tokenizer: Tokenizer
    max_length: int
    train: Sequences  # its tokens are of the narrowest type that holds them
    valid: Sequences
    repetitive: bool
    labels: tuple[str, ...] = ()  # what the sequences' `labels` are indices of
    weights: Floats | None = None  # how often each training row is drawn, if they are an alignment's

    @property
    def information(self) -> int:
        """The training tokens, with close relatives counted once."""
        return (
            len(self.train.tokens)
            if self.weights is None
            else round(float(self.weights @ self.train.lengths))
        )


def read_corpus(
    data: Path,
    valid: Path | None,
    max_length: int | None,
    rng: np.random.Generator,
    say: Callable[[str], None],
    reading: Reading | None = None,
    origin: Model | None = None,
) -> Corpus:
    """The vocabulary takes in the origin's."""
    reading, longest = reading or Reading(), longest_for(origin)
    if (max_length or 0) > longest:
        raise InputError("bad_option", f"--max-length: the model of --from takes at most {longest} tokens")
    texts = read_texts(data, reading, say)
    tokenizer = inherit_tokenizer(texts, origin.tokenizer) if origin else begin_tokenizer(texts, reading)
    ids: dict[str, int] = defaultdict(lambda: len(ids), zip(tokenizer.vocabulary, count()))
    train, values = encode(texts, tokenizer, ids, max_length, longest, say)
    max_length = max_length or min(math.ceil(1.25 * train.lengths.max()), longest)
    labels: tuple[str, ...] = ()
    if values is not None:
        labels, indices = number_labels(values, texts.names, reading.bins)
        train = replace(train, labels=indices)
        if pair := lookalikes(labels):
            say(f"{pair[0]!r} and {pair[1]!r} look alike, and are two labels.")
    aligned = texts.format == "a2m"
    del texts, values  # the largest things in memory

    hashes = hashes_of(train)
    repetitive = repeats_dominate(hashes)
    if valid:
        texts = read_texts(valid, reading, say, labels)
        held, values = encode(texts, tokenizer, ids, max_length, longest, say)
        held = replace(held, labels=None if values is None else values.astype(np.int64))
    else:
        # Distinct sequences are held out, so that validation rewards no memory. Where repeats dominate,
        # their frequencies are the very thing to learn, and rows are held out instead.
        rows = hold_out(np.arange(len(train)) if repetitive else hashes, train.labels, rng)
        train, held = select(train, ~rows), select(train, rows)

    vocabulary = tuple(sorted(ids))
    ranks: Ints = np.argsort([ids[token] for token in vocabulary]).astype(token_type(len(ids)))
    train = replace(train, tokens=ranks[train.tokens])
    held = replace(held, tokens=ranks[held.tokens].astype(np.int64))
    weights = family_weights(train, len(vocabulary), rng) if aligned else None
    tokenizer = replace(tokenizer, vocabulary=vocabulary)
    return Corpus(tokenizer, max_length, train, held, repetitive, labels, weights)


def longest_for(origin: Model | None) -> int:
    size = origin.denoiser.transformer.size if origin and origin.denoiser else None
    return min(LONGEST, size.positions - FRAME) if isinstance(size, EncoderSize) else LONGEST


def inherit_tokenizer(texts: Texts, tokenizer: Tokenizer) -> Tokenizer:
    """Molecules are learnt as this file writes them, which may not be as the origin's did."""
    return replace(tokenizer, smiles=style_of(texts)) if tokenizer.smiles else tokenizer


def style_of(texts: Texts) -> smiles.Style:
    return smiles.style_of(texts.spread(20_000))


def begin_tokenizer(texts: Texts, reading: Reading) -> Tokenizer:
    """One that can cut the texts. Its vocabulary is completed as they are encoded."""
    if reading.tokens == "bpe":
        merges = bpe.learn_merges(texts.spread(5_000_000), reading.vocab_size or BPE_VOCAB_SIZE)
        return Tokenizer(tuple(bpe.pieces_of(merges)), "bpe", merges=merges)
    kind = reading.tokens or "char"
    molecules = kind == "smiles" or (kind == "char" and texts.format == "smiles")
    return Tokenizer((), kind, style_of(texts) if molecules else None)


def token_type(vocab: int) -> type[np.integer[Any]]:
    """With room above, for the ids that networks add."""
    return np.uint8 if vocab <= 128 else np.int16 if vocab <= MOST_TOKENS else np.int32


def encode(
    texts: Texts,
    tokenizer: Tokenizer,
    ids: dict[str, int],
    max_length: int | None,
    longest: int,
    say: Callable[[str], None],
) -> tuple[Sequences, Floats | None]:
    """The rows that can be used, and their `values`. Tokens are numbered in `ids` as they are met."""
    tokens, lengths, most = [], [], max(MOST_TOKENS, len(tokenizer))
    cut = tokenizer.cut_if_known if isinstance(tokenizer, Subwords) else tokenizer.cut
    for chunk in texts.chunks:
        rows = list(map(cut, chunk.decode().split("\n")))
        lengths.append(sizes := np.fromiter(map(len, rows), np.int64))
        if max_length is None and sizes.max() > longest:
            message = f"{texts.name} has a sequence of {sizes.max():,} tokens and the most is {longest:,}"
            raise InputError("too_long", f"{message}; give --max-length to leave long ones out")
        short = compress(rows, (sizes <= (max_length or longest)).tolist())
        numbers = (
            number_characters(map(str, short), ids) if tokenizer.kind == "char" else number_tokens(short, ids)
        )
        if len(ids) > most:
            message = f"{texts.name} has more than {most:,} distinct tokens, which is the most"
            raise InputError("bad_file", f"{message}; give --tokens bpe, which cuts rare words into pieces")
        tokens.append(numbers.astype(token_type(len(ids))))
    sizes = np.concatenate(lengths)
    foreign, long = sizes == 0, sizes > (max_length or longest)
    if foreign.all():
        raise InputError("unknown_token", f"every row of {texts.name} has {FOREIGN}")
    if not (kept := ~(foreign | long)).any():
        raise InputError("too_long", f"every row of {texts.name} is longer than --max-length {max_length}")
    leave_out(int(foreign.sum()), texts.rows, texts.name, FOREIGN, say)
    leave_out(int(long.sum()), texts.rows, texts.name, f"longer than {max_length} tokens", say)
    values = None if texts.values is None else texts.values[kept]
    return Sequences(np.concatenate(tokens), sizes[kept]), values


def number_tokens(rows: Iterable[Sequence[str]], ids: dict[str, int]) -> Ints:
    return np.fromiter(map(ids.__getitem__, chain.from_iterable(rows)), np.int64)


def number_characters(rows: Iterable[str], ids: dict[str, int]) -> Ints:
    """The same, with a look-up for each distinct character only."""
    points = np.frombuffer("".join(rows).encode("utf-32-le"), np.uint32)
    table = np.bincount(points)
    met = np.flatnonzero(table)
    table[met] = [ids[chr(point)] for point in met]
    return table[points]


def number_labels(values: Floats, names: Sequence[str], bins: str | None) -> tuple[tuple[str, ...], Ints]:
    """The labels that are in use, in order, and each row's."""
    if bins is not None:
        edges = choose_edges(bins, values)
        return bin_names(edges), np.searchsorted(edges, values, side="right")
    indices = values.astype(np.int64)
    labels = tuple(sorted(compress(names, np.bincount(indices))))
    return labels, np.array([labels.index(name) if name in labels else -1 for name in names])[indices]
