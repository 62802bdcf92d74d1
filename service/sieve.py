"""`unique`, `novel` and `valid_only`: keep the first n samples that pass, out of a bounded number."""

import math

import numpy as np

from jumpflow.models.errors import InputError
from jumpflow.models.fingerprints import among, fingerprints_of
from jumpflow.models.model import Model
from jumpflow.models.sequences import Sequences
from jumpflow.schemas import SampleRequest

FEWEST_IN_A_ROUND = 32


class Sieve:
    """Candidates are judged in the order of their indices, so the size of the rounds changes nothing."""

    def __init__(self, model: Model, request: SampleRequest) -> None:
        self.model, self.request = model, request
        self.tests = [name for name in ("unique", "novel", "valid_only") if getattr(request, name)]
        self.most_tries = 10 * request.n + 200 if self.tests else request.n
        self.tries, self.missing = 0, request.n
        self.parts: list[Sequences] = []
        self.seen: set[str | int] = set()

    def next_round(self) -> int:
        """How many more candidates to draw."""
        wanted = self.request.n
        if self.tries == self.most_tries:
            found = f"only {wanted - self.missing} of {wanted} samples passed in {self.tries} tries"
            remedy = "ask for fewer, give less of the text or raise the temperature"
            raise InputError("too_few", f"{' and '.join(self.tests)}: {found}; {remedy}")
        likely = math.ceil(self.missing * (self.tries + 1) / (wanted - self.missing + 1))
        return min(likely, max(wanted, FEWEST_IN_A_ROUND), self.most_tries - self.tries)

    def add(self, candidates: Sequences) -> None:
        self.tries += len(candidates)
        if self.tests:
            candidates = candidates.take(np.array(self._passing(candidates)[: self.missing], np.int64))
        self.parts.append(candidates)
        self.missing -= len(candidates)

    def kept(self) -> Sequences:
        return self.parts[0] if len(self.parts) == 1 else Sequences.joined(self.parts)

    def _passing(self, candidates: Sequences) -> list[int]:
        model, request = self.model, self.request
        texts = model.tokenizer.decode(candidates)
        # Read back as the training data was, since other tokens may spell the same text or molecule.
        again, errors = model.tokenizer.encode(texts, model.max_length)
        hashes = fingerprints_of(again)
        known = (
            set(hashes[among(model.fingerprints, hashes)].tolist())
            if model.fingerprints is not None
            else set()
        )
        identities, passing = iter(hashes.tolist()), []
        for index, text in enumerate(texts):
            identity = text if index in errors else next(identities)
            if (request.unique and identity in self.seen) or (request.novel and identity in known):
                continue
            if not request.valid_only or model.tokenizer.is_valid(text):
                self.seen.add(identity)
                passing.append(index)
        return passing
