"""Sizes and rates that suit the data and the time, so that users tune nothing."""

from dataclasses import dataclass

import numpy as np

from jumpflow.models import ngrams
from jumpflow.models.encoder import Encoder, EncoderSize
from jumpflow.models.transformer import Size, Transformer
from jumpflow.training.corpus import Corpus

SIZES = [
    Size(width=64, depth=2, heads=2),
    Size(width=64, depth=3, heads=2),
    Size(width=96, depth=3, heads=3),
    Size(width=128, depth=4, heads=4),
    Size(width=128, depth=6, heads=4),
    Size(width=192, depth=6, heads=3),
    Size(width=256, depth=6, heads=4),
    Size(width=384, depth=8, heads=6),
    Size(width=512, depth=10, heads=8),
    Size(width=768, depth=12, heads=12),
]
WEIGHTS_PER_DATA_TOKEN = 6  # at most: a larger network only overfits sooner
TOKENS_SEEN_PER_WEIGHT = 12  # at least, unless the data runs out first: a larger one stays half trained
ENOUGH_EPOCHS = 20  # the data has as good as run out by then
MOST_COUNTED = 10_000_000  # tokens whose n-grams are counted, at about 200 bytes of working memory each
OPERATIONS_PER_WEIGHT_AND_TOKEN = 6  # a multiplication and an addition; once forward and twice backward
TUNING = 0.3  # the share of the usual rate, for a network that starts trained
ENCODER_RATE = 1e-4  # of AdamW, at BERT's width


@dataclass(frozen=True)
class Recipe:
    size: Size | EncoderSize
    tokens: float  # training ends after this many, if time has not run out first
    batch_tokens: int
    rate: float
    last_rate: float  # as a share of `rate`: ending on large steps is one more guard against overfitting
    dropout: float
    weight_decay: float
    ngrams: bool
    validations: int = 10

    def __str__(self) -> str:
        network = f"{self.size.depth} blocks of width {self.size.width}"
        return f"{network}, dropout {self.dropout:g}, {self.batch_tokens:,} tokens a step"


def affordable_tokens(operations: float, weights: int) -> float:
    return operations / (OPERATIONS_PER_WEIGHT_AND_TOKEN * weights)


def choose_size(data: int, operations: float, epochs: float) -> Size:
    def suits(weights: int) -> bool:
        enough = min(TOKENS_SEEN_PER_WEIGHT * weights, max(data * min(epochs, ENOUGH_EPOCHS), 2 * weights))
        return weights <= WEIGHTS_PER_DATA_TOKEN * data and affordable_tokens(operations, weights) >= enough

    return next((size for size in reversed(SIZES) if suits(size.weights)), SIZES[0])


def encoder_recipe(encoder: Encoder, data: int, operations: float) -> Recipe:
    """Small steps, which keep what it knows of the language."""
    tokens = max(data * ENOUGH_EPOCHS, 100_000)
    expected = min(tokens, affordable_tokens(operations, encoder.cost))
    batch_tokens = int(np.clip(expected**0.5, 256, 16_384))
    rate = ENCODER_RATE * 768 / encoder.size.width
    dropout = 0.1 if expected > 3 * data else 0.0
    return Recipe(encoder.size, tokens, batch_tokens, rate, 0.02, dropout, weight_decay=0, ngrams=False)


def choose_recipe(
    corpus: Corpus, operations: float, epochs: float, parent: Transformer | Encoder | None = None
) -> Recipe:
    """For one network that may spend `operations`, and that overfits past `epochs` if it is large.

    With a `parent`, it starts from that one's weights.
    """
    data = corpus.information
    if isinstance(parent, Encoder):
        return encoder_recipe(parent, data, operations)
    size = parent.size if parent else choose_size(data, operations, epochs)
    # A network that is small for its data can go round it more often before it learns it by heart.
    crowding = size.weights / data / WEIGHTS_PER_DATA_TOKEN
    if corpus.repetitive:  # then learning it by heart is the very aim
        epochs *= 4
    tokens = max(data * epochs / min(1, crowding**0.5), 100_000)
    expected = min(tokens, affordable_tokens(operations, size.weights))
    overfitting = 0 if corpus.repetitive else min(1, expected / tokens)
    batch_tokens = int(np.clip(1.6 * expected**0.5, 256, 65_536))
    return Recipe(
        size,
        tokens,
        batch_tokens,
        rate=0.015 * (128 / size.width) ** 0.5 * (TUNING if parent else 1),
        last_rate=0.02 + 0.35 * overfitting,
        dropout=round(0.1 * overfitting, 2) if overfitting > 0.2 else 0.0,
        weight_decay=round(0.05 + 0.25 * overfitting, 2),
        # Counting them, and multiplying by their counts, should both be small parts of the work.
        ngrams=not corpus.repetitive
        and corpus.weights is None  # they would copy a close relative, and hide what the family allows
        and data <= min(MOST_COUNTED, 4 * expected)
        and len(ngrams.SIZES) * len(corpus.tokenizer) * size.width <= size.weights,
    )
