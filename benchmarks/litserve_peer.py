"""The embedded model behind LitServe: python -m benchmarks.litserve_peer ROUTE PORT BATCH WAIT WORKERS"""

import sys
from collections import defaultdict
from typing import Any

import litserve
import numpy as np
import torch

from benchmarks.peers import Solver, dense_token_logliks
from jumpflow.embedded import EMBEDDED
from jumpflow.models import checkpoint
from jumpflow.models.devices import tune_process
from jumpflow.service import replies

Json = dict[str, Any]


class Api(litserve.LitAPI):  # type: ignore[misc]
    workers = 1

    def setup(self, device: str) -> None:
        tune_process(max(1, torch.get_num_threads() // self.workers))
        self.model = checkpoint.load(EMBEDDED["names"], device)

    def batch(self, inputs: list[Json]) -> list[Json]:
        return inputs


class Sample(Api):
    def predict(self, requests: list[Json]) -> list[Json]:
        """One sample for each request. The solver has one time grid, so equal step counts go together."""
        by_steps = defaultdict(list)
        for index, request in enumerate(requests):
            by_steps[request["steps"]].append(index)
        answers, vocabulary = {}, self.model.tokenizer.vocabulary
        for steps, indices in by_steps.items():
            lengths = self.model.lengths.draw(np.random.default_rng().random(len(indices)))
            rows = Solver(self.model.need_denoiser()).sample(lengths, steps).tolist()
            for index, row, length in zip(indices, rows, lengths.tolist(), strict=True):
                text = "".join(vocabulary[token] for token in row[:length])
                answers[index] = {"samples": [{"text": text, "length": length}]}
        return [answers[index] for index in range(len(requests))]


class Loglik(Api):
    def predict(self, requests: list[Json]) -> list[Json]:
        model, texts = self.model, [text for request in requests for text in request["sequences"]]
        data, errors = model.tokenizer.encode(texts, model.max_length)
        results, _ = replies.scores(model, data, dense_token_logliks(model.need_flow(), data), errors, False)
        scores = iter(results)
        return [{"results": [next(scores) for _ in request["sequences"]]} for request in requests]


def main(route: str, port: str, batch: str, wait: str, workers: str) -> None:
    api = {"/sample": Sample, "/loglik": Loglik}[route](int(batch), float(wait), route)
    api.workers = int(workers)
    server = litserve.LitServer(
        api, devices=1, workers_per_device=api.workers, timeout=False, fast_queue=True
    )
    server.run("127.0.0.1", port, num_api_servers=1, log_level="error", generate_client_file=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
