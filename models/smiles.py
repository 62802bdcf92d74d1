"""SMILES: its tokens, and writing a molecule as a model's data was written. RDKit is the extra `chem`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from typing import Any, Literal

TOKEN = re.compile(r"\[[^\[\]]{1,30}\]|Br|Cl|%[0-9]{2}|.", re.DOTALL)
AROMATIC = re.compile(r"[bcnops]|\[[0-9]*[a-z].*")
AGREEMENT = 0.98  # the share of a file's molecules that must be written one way for that to be its style


@dataclass(frozen=True)
class Style:
    rings: Literal["kekule", "aromatic"] | None = None  # None: both ways, or unknown
    canonical: bool = False  # by RDKit's rules; another program's order cannot be reproduced


@cache
def has_rdkit() -> bool:
    return find_spec("rdkit") is not None


def parse(text: str) -> Any:
    """RDKit's molecule, or None. RDKit itself would take whatever follows a space as a name."""
    from rdkit import Chem, rdBase

    if not re.fullmatch(r"[!-~]+", text):
        return None
    with rdBase.BlockLogs():
        return Chem.MolFromSmiles(text)


def write(molecule: Any, style: Style) -> str:
    from rdkit import Chem

    text: str = Chem.MolToSmiles(molecule, kekuleSmiles=style.rings == "kekule", canonical=style.canonical)
    return text


def written_aromatic(text: str) -> bool:
    return any(map(AROMATIC.fullmatch, TOKEN.findall(text)))


def is_aromatic(molecule: Any) -> bool:
    return len(molecule.GetAromaticAtoms()) > 0


def style_of(texts: Sequence[str]) -> Style:
    if not has_rdkit():
        return Style(None if any(map(written_aromatic, texts)) else "kekule")
    molecules = [(text, molecule) for text in texts if (molecule := parse(text))]
    aromatic = [written_aromatic(text) for text, molecule in molecules if is_aromatic(molecule)]
    share = sum(aromatic) / max(1, len(aromatic))
    if not molecules or 1 - AGREEMENT < share < AGREEMENT:
        return Style()
    canonical = Style("aromatic" if share >= AGREEMENT else "kekule", canonical=True)
    same = sum(write(molecule, canonical) == text for text, molecule in molecules)
    return Style(canonical.rings, same >= AGREEMENT * len(molecules))


def rewrite(text: str, style: Style) -> str:
    """The same molecule in this style. Text that is in it already, or is no molecule, stays as it is."""
    molecule = to_rewrite(text, style)
    return write(molecule, style) if molecule else text


def rewrite_fragment(text: str, style: Style) -> str:
    """Only its rings are respelled, and only if it still begins and ends on the atoms that it did."""
    style = Style(style.rings)
    if text.endswith(")") or not (molecule := to_rewrite(text, style)):
        return text
    written = write(molecule, style)
    order = [int(atom) for atom in re.findall(r"\d+", molecule.GetProp("_smilesAtomOutputOrder"))]
    return written if (order[0], order[-1]) == (0, len(order) - 1) else text


def to_rewrite(text: str, style: Style) -> Any:
    in_style = style.rings is None or (style.rings == "aromatic") == written_aromatic(text)
    if (in_style and not style.canonical) or not has_rdkit() or not (molecule := parse(text)):
        return None
    return molecule if style.canonical or is_aromatic(molecule) or written_aromatic(text) else None
