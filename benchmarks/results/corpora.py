"""Real data. The training times are for one thread."""

import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.figures import Figure
from benchmarks.results import kneser_ney
from benchmarks.results.flow_speed import speed_ups
from benchmarks.results.workshop import Workshop
from jumpflow.embedded import EMBEDDED
from jumpflow.models import checkpoint
from jumpflow.models.model import Model, total_bits_per_token
from jumpflow.models.randomness import sample_keys, uniforms
from jumpflow.models.runs import Options
from jumpflow.models.sampler import Sampler
from jumpflow.models.sequences import Sequences
from jumpflow.training.evaluation import evaluate, logliks
from jumpflow.training.tables import read_lines

SAMPLES = 5000


def measured(model: Model, lines: list[str], draws: int = 8) -> dict[str, Any]:
    data, errors = model.tokenizer.encode(lines, model.max_length)
    assert not errors, "every line must count"
    return evaluate(model, data, draws)


def bits(what: str, value: float, goal: float | None = None, detail: str = "") -> Figure:
    return Figure(what, [value], " bits", at_most=goal, detail=detail, digits=4)


def bound(what: str, figures: dict[str, Any], goal: float | None = None, detail: str = "") -> Figure:
    detail = ", ".join(filter(None, [f"± {figures['bound_stderr']:.3f}", detail]))
    return bits(f"{what}: the denoiser's bound", figures["bound_bits_per_token"], goal, detail)


def effort(model: Model) -> str:
    size = (model.denoiser or model.need_flow().base).transformer.size
    return f"{size.depth} blocks of {size.width}, {model.report['seconds'] / 60:.0f} minutes"


def samples(model: Model, options: Options, count: int = SAMPLES) -> Sequences:
    keys = sample_keys(1, count)
    return Sampler.of(model.need_denoiser()).sample(keys, model.lengths.draw(uniforms(keys)), options)


def names(workshop: Workshop, folder: Path, split: str) -> Iterator[Figure]:
    train, held = folder / "train.txt", read_lines(folder / f"{split}.txt")
    masked = checkpoint.load(EMBEDDED["names"])
    baseline, order, _ = kneser_ney.best(read_lines(train), held)
    figures = measured(masked, held, draws=64)
    yield bits("names: exact", figures["bits_per_token"], 2.77, f"Kneser-Ney {baseline:.3f} at order {order}")
    yield bound("names", figures)

    flags = "--valid", folder / "valid.txt", "--only", "denoiser", "--source", "uniform"
    uniform = workshop.trained("names-uniform", train, 16, *flags)
    drawn = [samples(model, Options(256)) for model in (masked, uniform)]
    of_mask, of_uniform = (
        total_bits_per_token(logliks(masked, masked.need_flow(), each), each.lengths) for each in drawn
    )
    detail = f"{of_uniform:.3f} against {of_mask:.3f} by the flow, at 256 steps; {effort(uniform)}"
    yield bits("names: uniform-source samples from mask-source ones", abs(of_uniform - of_mask), 0.1, detail)


def words(workshop: Workshop, path: Path) -> Iterator[Figure]:
    entries = sorted(set(read_lines(path)))
    random.Random(0).shuffle(entries)
    train = entries[:40_000]
    model = workshop.trained("words", workshop.write("words", train), 10)
    alphabet = set(model.tokenizer.vocabulary)
    held = [
        word for word in entries[40_000:45_000] if set(word) <= alphabet and len(word) <= model.max_length
    ]
    baseline, order, _ = kneser_ney.best(train, held)
    detail = f"the goal is Kneser-Ney's, at order {order}; {effort(model)}"
    yield bits("40,000 words: exact", measured(model, held)["bits_per_token"], round(baseline, 3), detail)


def qm9(workshop: Workshop, folder: Path, split: str) -> Iterator[Figure]:
    from rdkit import Chem, RDLogger

    def molecules(texts: list[str]) -> list[str]:
        return [Chem.MolToSmiles(each) for each in map(Chem.MolFromSmiles, texts) if each is not None]

    RDLogger.DisableLog("rdApp.*")
    flags = "--valid", folder / "valid.smi", "--layers", 0, "--no-ngrams"
    model = workshop.trained("molecules", folder / "train.smi", 80, *flags)
    figures = measured(model, read_lines(folder / f"{split}.smi"))
    yield bits("QM9: exact", figures["bits_per_token"], 1.08, effort(model))
    yield bound("QM9", figures)
    known, steps = set(molecules(read_lines(folder / "train.smi"))), model.steps
    for name, options, goal in [
        ("16 steps", Options(16), None),
        (f"the default {steps:,} steps", Options(steps), 85),
        ("temperature 0.8", Options(steps, temperature=0.8), None),
        ("confidence order", Options(steps, by_confidence=True), None),
        ("confidence order, top_p 0.8", Options(steps, top_p=0.8, by_confidence=True), None),
        ("corrector 10", Options(steps, corrector=10), None),
        ("corrector 10, temperature and top_p 0.8", Options(steps, 0.8, top_p=0.8, corrector=10), 95),
    ]:
        valid = molecules(model.tokenizer.decode(samples(model, options, 2000)))
        distinct = set(valid)
        detail = f"{len(distinct) / len(valid):.1%} unique, {len(distinct - known) / len(distinct):.1%} novel"
        yield Figure(f"QM9: valid, {name}", [100 * len(valid) / 2000], "%", at_least=goal, detail=detail)


def penn_treebank(workshop: Workshop, split: str) -> Iterator[Figure]:
    import treebank

    paths = {name: workshop.write(f"ptb-{name}", [text]) for name, text in treebank.penn.items()}
    held = read_lines(paths[split])

    def trained(name: str, minutes: float, flags: str) -> tuple[Model, dict[str, Any]]:
        model = workshop.trained(
            f"ptb-{name}", paths["train"], minutes, "--valid", paths["valid"], *flags.split()
        )
        return model, measured(model, held, draws=4)

    serial, figures = trained("flow", 15, "--only flow --layers 0")
    yield bits("Penn Treebank: exact", exact := figures["bits_per_token"], 1.65, effort(serial))
    blocks, figures = trained("blocks", 15, "--only flow --layers 0 --base blocks")
    yield bits(
        "16 stages of blocks: exact", figures["bits_per_token"], round(exact + 0.35, 3), effort(blocks)
    )
    paper, figures = trained("bipartite", 15, "--only flow --base factorized --flow bipartite --layers 4")
    detail = f"{effort(paper)}; the layers earn {paper.report['layers_earn_bits']:.2f}"
    yield bits("4 bipartite layers, factorized base: exact", figures["bits_per_token"], None, detail)
    model, figures = trained("denoiser", 55, "--only denoiser")
    yield bound("Penn Treebank", figures, 2.3, effort(model))
    yield from speed_ups("blocks", blocks.need_flow(), serial.need_flow())
    yield from speed_ups("bipartite", paper.need_flow(), serial.need_flow())
