"""Euler's jumps, drawn before any pass of the network.

At step i of N, each position is redrawn from the denoiser with probability 1/(N−i), whatever the network
says. So its next jump from step i on is uniform over the steps i … N−1, and a row needs a pass (a *turn*)
only at the steps where one of its positions jumps. This is Euler's own law, not an approximation.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jumpflow.models.denoiser import Source
from jumpflow.models.randomness import Keys, fork, uniforms
from jumpflow.models.sequences import Floats, Ints, positions_of, rows_of, starts_of

WHEN_AND_WHAT = np.array([[0], [1]])


class Turn(NamedTuple):
    """One pass over the rows that are not finished, each at its own time."""

    tokens: int
    lengths: Ints
    times: Floats
    places: Ints  # the flat indices of the tokens that jump, ascending
    uniforms: Floats  # one for each jump's draw


@dataclass(frozen=True)
class Plan:
    """Rows are kept in the order of most turns first, so the unfinished ones are always a prefix."""

    order: Ints  # for each row here, which of the given rows it is
    width: int  # the longest row
    noise: Ints  # the tokens at t = 0
    turns: list[Turn]
    passes: int  # summed over the rows


def draw_jumps(keys: Keys, steps: int, source: Source) -> tuple[Ints, Ints, Floats]:
    """For tokens with these keys: each jump's token, its step, and the uniform number for its draw."""
    token, earliest = np.arange(len(keys)), np.zeros(len(keys), np.int64)
    found: list[tuple[Ints, Ints, Floats]] = []
    while len(token):
        when, what = uniforms(fork(keys[token], WHEN_AND_WHAT + 2 * len(found)))
        step = earliest + (when * (steps - earliest)).astype(np.int64)
        if source == "mask":  # the denoiser would return a revealed token unchanged, so one jump is all
            return token, step, what
        found.append((token, step, what))
        again = step < steps - 1
        token, earliest = token[again], step[again] + 1
    token, step, what = map(np.concatenate, zip(*found, strict=True))
    return token, step, what


def number_turns(row: Ints, step: Ints, steps: int) -> tuple[Ints, Ints]:
    """Each jump's turn within its row, and each row's number of turns."""
    moments, moment_of_jump = np.unique(row * steps + step, return_inverse=True)
    counts = np.bincount(moments // steps)
    return moment_of_jump - starts_of(counts)[row], counts


def make_plan(keys: Keys, lengths: Ints, steps: int, source: Source, vocab: int) -> Plan:
    """Plan a row for each key. Under the mask source, turn k finds exactly k tokens revealed for k < 2."""
    row_of_token, position = rows_of(lengths), positions_of(lengths)
    token_keys = fork(keys[row_of_token], position)
    token, step, what = draw_jumps(token_keys, steps, source)
    row = row_of_token[token]
    turn, counts = number_turns(row, step, steps)
    passes = int(counts.sum())
    if source == "mask":  # a row that reveals several tokens at once sits out turn 1, for the opening book
        sits_out = (np.bincount(row[turn == 0]) > 1) & (counts > 1)
        turn, counts = turn + (sits_out[row] & (turn > 0)), counts + sits_out

    order = np.argsort(-counts, kind="stable")
    rank, lengths = order.argsort(), lengths[order]
    place_of_token = starts_of(lengths)[rank[row_of_token]] + position
    noise = np.full(len(position), vocab)
    if source == "uniform":
        noise[place_of_token] = uniforms(token_keys) * vocab
    times = np.zeros((counts.max(), len(lengths)))
    times[turn, rank[row]] = step / steps

    by_turn = np.argsort(turn * len(position) + place_of_token[token])
    places, what = place_of_token[token[by_turn]], what[by_turn]
    ends = np.bincount(turn).cumsum().tolist()
    unfinished = (len(lengths) - np.bincount(counts).cumsum()[:-1]).tolist()
    tokens = lengths.cumsum().tolist()
    turns = [
        Turn(tokens[rows - 1], lengths[:rows], at[:rows], places[start:end], what[start:end])
        for rows, at, start, end in zip(unfinished, times, [0, *ends], ends, strict=False)
    ]
    return Plan(order, int(lengths.max()), noise, turns, passes)


def expected_turns(lengths: Ints, steps: int, source: Source) -> Floats:
    """About how many turns each row will take, without planning it."""
    jumps = lengths * (1.0 if source == "mask" else 1 + np.log(steps) / 2)
    return np.asarray(steps * -np.expm1(-jumps / steps)).clip(min=1)
