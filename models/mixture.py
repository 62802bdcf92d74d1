"""The likelihood of a sequence whose label is not given: p(y) = Σ p(label) · p(y | label)."""

import numpy as np

from jumpflow.models.sequences import Floats, Sequences


def under_each_label(data: Sequences, labels: int) -> Sequences:
    """All the rows under the first label, then all under the second, and so on."""
    copies = np.arange(labels).repeat(len(data))
    return Sequences(np.tile(data.tokens, labels), np.tile(data.lengths, labels), copies)


def mix_terms(data: Sequences, terms: Floats, priors: Floats) -> Floats:
    """The terms of `under_each_label`, and log p(label, length) as (labels, rows) -> a term for each token.

    Each weighs the labels by what the length and the earlier tokens say of them, so they sum to
    log p(y | length).
    """
    terms = terms.reshape(len(priors), -1)
    finite = np.nan_to_num(terms, neginf=0)  # an overflow must not reach the rows after its own
    before = finite.cumsum(1) - finite
    before += (priors - before[:, data.starts]).repeat(data.lengths, 1)
    with np.errstate(invalid="ignore"):
        return np.asarray(np.logaddexp.reduce(before + terms) - np.logaddexp.reduce(before))
