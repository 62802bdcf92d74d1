"""SMILES: its tokens, and writing a molecule as a model's data was written. RDKit is the extra `chem`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from itertools import product
from typing import Any, Literal

from jumpflow.models.respelling import respell

Rings = Literal["kekule", "aromatic"]

TOKEN = re.compile(r"\[[^\[\]]{1,30}\]|Br|Cl|%[0-9]{2}|.", re.DOTALL)
AROMATIC = re.compile(r"[bcnops]|\[[0-9]*[a-z].*")
# Programs reorder the atoms rather than close a ring with a double bond, so a model has met none.
DOUBLE_CLOSURE = re.compile("=[0-9%]")
LONGEST_REWRITTEN = 1000  # characters; RDKit's time grows with the square
LONGEST_REORDERED = 60  # it is written out a hundred times
AGREEMENT = 0.98  # the share of a file's molecules that must be written one way for that to be its style


@dataclass(frozen=True)
class Style:
    rings: Rings | None = None  # None: both ways, or unknown
    canonical: bool = False  # by RDKit's rules; another program's order cannot be reproduced


@cache
def has_rdkit() -> bool:
    return find_spec("rdkit") is not None


def parse(text: str, keep_hydrogens: bool = False) -> Any:
    """RDKit's molecule, or None. RDKit itself would take whatever follows a space as a name."""
    from rdkit import Chem, rdBase

    if not re.fullmatch(r"[!-~]+", text):
        return None
    parameters = Chem.SmilesParserParams()
    parameters.removeHs = not keep_hydrogens
    with rdBase.BlockLogs():
        return Chem.MolFromSmiles(text, parameters)


def canonical(molecule: Any, rings: Rings | None = None) -> str:
    from rdkit import Chem

    text: str = Chem.MolToSmiles(molecule, kekuleSmiles=rings == "kekule")
    return text


def written_aromatic(text: str) -> bool:
    return any(map(AROMATIC.fullmatch, TOKEN.findall(text)))


def style_of(texts: Sequence[str]) -> Style:
    if not has_rdkit():
        return Style(None if any(map(written_aromatic, texts)) else "kekule")
    molecules = [
        (text, parsed) for text in texts if len(text) <= LONGEST_REWRITTEN and (parsed := parse(text))
    ]
    aromatic = [written_aromatic(text) for text, molecule in molecules if len(molecule.GetAromaticAtoms())]
    share = sum(aromatic) / max(1, len(aromatic))
    if not molecules or 1 - AGREEMENT < share < AGREEMENT:
        return Style()
    rings: Rings = "aromatic" if share >= AGREEMENT else "kekule"
    same = sum(canonical(molecule, rings) == text for text, molecule in molecules)
    return Style(rings, same >= AGREEMENT * len(molecules))


def rewrite(text: str, style: Style) -> str:
    """The same molecule in this style. Text that is in it already, or is no molecule, stays as it is."""
    if not style.canonical:
        written = with_rings(text, style.rings) or text
        if written == text or not DOUBLE_CLOSURE.search(written):
            return written
    return canonical(molecule, style.rings) if can_rewrite(text) and (molecule := parse(text)) else text


def rewrite_fragment(text: str, style: Style, at_start: bool) -> str:
    """Whole rings are respelled. An atom `*` stands for the rest of the molecule where one is needed."""
    depth = text.count("(") - text.count(")")
    for before, after in product(("", "*"), ("", "*" + ")" * depth)):
        if written := with_rings(before + text + after, style.rings):
            written = written.removeprefix(before).removesuffix(after)
            return reordered(written) if at_start and DOUBLE_CLOSURE.search(written) else written
    return text


def reordered(prefix: str) -> str:
    """The same Kekulé prefix with no double closure, if there is a way. What follows joins the same atom."""
    from rdkit import Chem

    if len(prefix) > LONGEST_REORDERED or not (molecule := parse(f"{prefix}*")):
        return prefix
    ways = Chem.MolToRandomSmilesVect(molecule, 100, randomSeed=1, kekuleSmiles=True)
    usable = [way[:-1] for way in ways if way.endswith("*") and not DOUBLE_CLOSURE.search(way)]
    return str(min(usable, key=len, default=prefix))


def can_rewrite(text: str) -> bool:
    return len(text) <= LONGEST_REWRITTEN and has_rdkit()


def with_rings(text: str, rings: Rings | None) -> str | None:
    """None where there is nothing to do, or no way to do it."""
    kekule = rings == "kekule"
    foreign = written_aromatic(text) if kekule else rings == "aromatic" and "=" in text
    if not (foreign and can_rewrite(text) and "%(" not in text and (molecule := parse(text, True))):
        return None
    meant, written = canonical(molecule), respell(TOKEN.findall(text), molecule, kekule)
    return written if (found := parse(written, True)) and canonical(found) == meant else None
