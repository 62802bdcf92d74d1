"""The figures of docs/how-to. Each goes through the commands that its page shows."""

import csv
import random
import string
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from benchmarks.figures import Figure
from benchmarks.results import baselines
from benchmarks.results.corpora import effort
from benchmarks.results.kneser_ney import KneserNey
from benchmarks.results.workshop import Workshop, printed, scored
from jumpflow.training.tables import read_lines

COUNTRIES = ["BR", "CZ", "DE", "ES", "FI", "FR", "HU", "IT", "PL", "RO", "SE", "TR"]
PLACE_OPTIONS = [
    "--guidance 0",
    "--guidance 1",
    "--guidance 1.25",
    "--guidance 2",
    "--temperature 0.9",
    "--novel",
    "--method flow",
]
FRAGMENTS = {
    "--prefix": ["CC(=O)N", "OC1CC", "N#CC", "c1ccoc1"],
    "--suffix": ["C#N"],
    "--template": ["C1CC1C(___)N"],
}


def percent(what: str, hits: Sequence[bool], goal: float | None = None, detail: str = "") -> Figure:
    share = float(np.mean(hits))
    error = f"± {100 * (share * (1 - share) / len(hits)) ** 0.5:.1f}, of {len(hits):,}"
    return Figure(what, [100 * share], "%", at_least=goal, detail="; ".join(filter(None, [error, detail])))


def labelled_rows(path: Path, column: str, label_column: str) -> list[tuple[str, str]]:
    with path.open(encoding="utf-8", newline="") as file:
        return [(row[column].strip(), row[label_column]) for row in csv.DictReader(file)]


def parts(rows: list[tuple[str, str]], share: float, split: str) -> list[list[tuple[str, str]]]:
    """Training rows and held-out rows, with no sequence in both. `valid` sees nothing of the test part."""
    distinct = sorted({text for text, _ in rows})
    random.Random(0).shuffle(distinct)
    size = round(share * len(distinct))
    start = size * (split == "valid")
    held, train = set(distinct[start : start + size]), set(distinct[start + size :])
    return [[row for row in rows if row[0] in part] for part in (train, held)]


def places(workshop: Workshop, data: Path, split: str) -> Iterator[Figure]:
    rows = [row for row in labelled_rows(data, "name", "country") if row[1] in COUNTRIES]
    train, held = parts(rows, 0.1, split)
    table = workshop.write_table(f"places-{split}", ["name", "country"], train)
    flags = "--column", "name", "--label-column", "country", "--max-length", 40, "--fingerprints"
    model = workshop.trained(f"places-{split}", table, 30, *flags, "--layers", 0, "--denoiser-share", 0.9)
    by_country = defaultdict(list)
    for name, country in train:
        by_country[country].append(name)
    letters = len({letter for name, _ in train for letter in name})
    judges = {country: KneserNey.fit(names, 4, letters) for country, names in by_country.items()}

    def assigned(names: Sequence[str], country: str) -> list[bool]:
        return [min(judges, key=lambda each: judges[each].bits([name], 0.85)) == country for name in names]

    def sampled(country: str, *options: object) -> list[str]:
        path = workshop.checkpoint(model.name)
        return printed("sample", path, "-n", 300, "--seed", 1, "--label", country, *options)

    real = np.mean(
        [np.mean(assigned([name for name, own in held if own == each], each)) for each in COUNTRIES]
    )
    yield Figure("Real held-out names assigned to their country", [100 * real], "%", detail=effort(model))
    for options in PLACE_OPTIONS:
        hits = [hit for each in COUNTRIES for hit in assigned(sampled(each, *options.split()), each)]
        goal = round(90 * float(real), 1) if options == "--guidance 1" else None
        yield percent(
            f"Samples, `{options}`", hits, goal, f"{np.mean(hits) / real:.0%} as often as real names"
        )


def splice(workshop: Workshop, data: Path, split: str) -> Iterator[Figure]:
    train, held = parts(labelled_rows(data, "sequence", "label"), 0.2, split)
    header = ["sequence", "label"]
    flags = "--label-column", "label", "--only", "flow", "--layers", 0
    model = workshop.trained(
        f"splice-{split}", workshop.write_table(f"splice-{split}", header, train), 5, *flags
    )
    table = workshop.write_table(f"splice-{split}-held", header, held)
    rows = scored(workshop.checkpoint(model.name), table, "--each-label")
    yield percent(
        "By likelihood", [row["likeliest_label"] == row["label"] for row in rows], 95, effort(model)
    )
    sizes = Counter(label for _, label in train)
    laws = {each: baselines.Sites([text for text, label in train if label == each]) for each in sizes}
    guesses = [max(laws, key=lambda each: laws[each].loglik(text) + np.log(sizes[each])) for text, _ in held]
    yield percent(
        "Naive Bayes by position", [guess == row[1] for guess, row in zip(guesses, held, strict=True)]
    )


def protein(workshop: Workshop, folder: Path, split: str) -> Iterator[Figure]:
    """Training sees no fitness. A fifth of the mutants is the validation split."""
    alignment = folder / "BLAT_ECOLX.a2m"
    model = workshop.trained("blat", alignment, 5, "--only", "flow", "--layers", 0)
    mutants = folder / "BLAT_ECOLX_dms.csv"
    rows = scored(workshop.checkpoint("blat"), mutants, "--column", "seq", "--alignment", alignment)
    random.Random(0).shuffle(rows)
    rows = rows[: len(rows) // 5] if split == "valid" else rows[len(rows) // 5 :]
    fitness = [float(row["log_fitness"]) for row in rows]
    ours = baselines.spearman([float(row["loglik"]) for row in rows], fitness)
    yield Figure(
        "Spearman, by the flow", [ours], "", at_least=0.65, detail=f"{len(rows):,} mutants; {effort(model)}"
    )
    family, first = read_lines(alignment), "".join(alignment.read_text().split(">")[1].splitlines()[1:])
    aligned = [
        "".join(new for new, old in zip(row["seq"], first, strict=True) if old.isupper()) for row in rows
    ]
    for name, weights in (
        ("unweighted", None),
        ("weighted at 80% identity", baselines.cluster_weights(family)),
    ):
        sites = baselines.Sites(family, weights)
        yield Figure(
            f"Site-independent, {name}", [baselines.spearman([*map(sites.loglik, aligned)], fitness)], ""
        )


def fragments() -> Iterator[Figure]:
    from rdkit import Chem, rdBase

    def valid(*options: object) -> list[bool]:
        texts = printed("sample", "molecules", "-n", 200, "--seed", 1, *options)
        with rdBase.BlockLogs():
            return [Chem.MolFromSmiles(text) is not None for text in texts]

    for flag, pieces in FRAGMENTS.items():
        for piece in pieces:
            mended = np.mean(valid(flag, piece, "--corrector", 10, "--temperature", 0.8, "--top-p", 0.8))
            filtered = np.mean(valid(flag, piece, "--valid-only"))
            detail = f"{mended:.1%} with the corrector, {filtered:.0%} with `--valid-only`"
            yield percent(f"Valid, `{flag} '{piece}'`", valid(flag, piece), detail=detail)


def odd(workshop: Workshop, folder: Path, split: str) -> Iterator[Figure]:
    names, rng = read_lines(folder / f"{split}.txt"), random.Random(0)
    noise = ["".join(rng.choices(string.ascii_lowercase, k=len(name))) for name in names]
    real, fake = (
        np.array([float(row["percentile"]) for row in scored("names", workshop.write(name, lines))])
        for name, lines in (("odd-names", names), ("odd-noise", noise))
    )
    yield Figure(
        "AUROC of `percentile`",
        [baselines.auroc(real, fake)],
        "",
        at_least=0.97,
        detail=f"{len(real):,} of each",
    )
    for threshold in 1, 5:
        detail = f"{np.mean(real < threshold):.1%} of real names are flagged"
        yield percent(
            f"Random strings under percentile {threshold}", (fake < threshold).tolist(), detail=detail
        )
