"""Starting a network from another's weights, where their tokens, labels and lengths may differ."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from jumpflow.models.model import Model
from jumpflow.training.corpus import Corpus

NEW = -1


@torch.no_grad()
def inherit(heir: nn.Module, parent: nn.Module, corpus: Corpus, origin: Model) -> None:
    """`heir` is shaped for the corpus, and `parent` for the origin. Both are on the CPU."""
    tokens, vocab = places_in(origin.tokenizer.vocabulary, corpus.tokenizer.vocabulary), len(origin.tokenizer)
    own, theirs = heir.state_dict(), parent.state_dict()
    for name, weight in own.items():
        old = theirs.get(name)
        if name.endswith("of_label"):
            labels = places_in(origin.labels, corpus.labels)
            labels = torch.cat([labels, torch.tensor([len(origin.labels)])])  # and the row for no label
            weight.copy_(torch.zeros_like(weight) if old is None else rows_at(old, labels))
        elif old is None or name == "ngrams.entries":  # the counts are of the new data alone
            continue
        elif name == "ngrams.weight":
            by_token = old.unflatten(0, (-1, vocab)).transpose(0, 1)
            weight.copy_(rows_at(by_token, tokens).transpose(0, 1).flatten(0, 1))
        elif name.endswith("embedding"):
            weight.copy_(embedding_for(old, tokens, vocab, marked="clock" in own))
        elif name.endswith(("head", "head_bias")):
            weight.copy_(rows_at(old, tokens))
        else:  # of these, only the tables of positions can differ in length
            weight[: len(old)] = old[: len(weight)]
    if origin.labels and not corpus.labels:  # the network counts on some label being added to each token
        own["transformer.embedding"] += theirs["transformer.of_label"].mean(0)


def places_in(known: Sequence[str], names: Sequence[str]) -> Tensor:
    places = {name: place for place, name in enumerate(known)}
    return torch.tensor([places.get(name, NEW) for name in names])


def rows_at(table: Tensor, places: Tensor) -> Tensor:
    """A new row is like the mean of the old, with enough noise to tell it from the other new ones."""
    rows, new = table[places], places == NEW
    rows[new] = table.mean(0) + 0.5 * table.std(0, correction=0) * torch.randn_like(rows[new])
    return rows


def embedding_for(old: Tensor, tokens: Tensor, vocab: int, marked: bool) -> Tensor:
    """After the tokens come a network's own few inputs and, if `marked`, the tokens again as given ones."""
    plain, special, given = old.tensor_split([vocab, vocab + 1 if marked else len(old)])
    return torch.cat([rows_at(plain, tokens), special, rows_at(given, tokens) if marked else given])
