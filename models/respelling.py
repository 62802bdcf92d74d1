"""Respelling a SMILES string's aromatic rings, and nothing else.

RDKit's writer reorders atoms. That would move the ends of a fragment, and lose an order that a model knows.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

ATOM = re.compile(r"[A-Za-z*]|\[.+")
RING = re.compile(r"%?[0-9]+")


class Bond(NamedTuple):
    atoms: tuple[int, int]
    places: tuple[int, ...]  # of the tokens that its symbol may precede: an atom, or a ring's two numbers


def respell(tokens: Sequence[str], molecule: Any, kekule: bool) -> str:
    """`molecule` is what the tokens spell, with an atom for each of theirs."""
    places = [place for place, token in enumerate(tokens) if ATOM.match(token)]
    aromatic = {atom.GetIdx() for atom in molecule.GetAromaticAtoms()}
    changing = aromatic | {atom for atom, place in enumerate(places) if tokens[place].islower()}
    bonds = [bond for bond in bonds_of(tokens) if changing.issuperset(bond.atoms)]
    if kekule:
        molecule = kekulized(molecule, [bond for bond in bonds if len(bond.places) == 2])
    spelled = list(tokens)
    for atom in changing:
        spelled[places[atom]] = molecule.GetAtomWithIdx(atom).GetSmarts()
    for bond in bonds:
        for place in bond.places:
            if tokens[place - 1] in ("-", "=", ":"):
                spelled[place - 1] = ""
        single = "-" if aromatic.issuperset(bond.atoms) and not kekule else ""
        kind = molecule.GetBondBetweenAtoms(*bond.atoms).GetBondType().name
        spelled[bond.places[-1]] = {"SINGLE": single, "DOUBLE": "="}.get(kind, "") + spelled[bond.places[-1]]
    return "".join(spelled)


def kekulized(molecule: Any, closures: Sequence[Bond]) -> Any:
    """Rings close with single bonds where they can: programs write C1=CC=CC=C1, never C1C=CC=CC=1."""
    from rdkit import Chem, rdBase

    def with_single(bonds: Sequence[Bond]) -> Any:
        copy = Chem.Mol(molecule)
        for bond in (copy.GetBondBetweenAtoms(*each.atoms) for each in bonds):
            if bond.GetIsAromatic():
                bond.SetBondType(Chem.BondType.SINGLE)
                bond.SetIsAromatic(False)
        with rdBase.BlockLogs():
            Chem.Kekulize(copy, clearAromaticFlags=True)
        return copy

    try:
        return with_single(closures)
    except Chem.MolSanitizeException:
        return with_single([])


def bonds_of(tokens: Sequence[str]) -> Iterator[Bond]:
    count, last = 0, -1
    branches: list[int] = []
    rings: dict[int, tuple[int, int]] = {}
    for place, token in enumerate(tokens):
        if ATOM.match(token):
            if last >= 0:
                yield Bond((last, count), (place,))
            count, last = count + 1, count
        elif RING.fullmatch(token):
            if (number := int(token.lstrip("%"))) in rings:
                first, opening = rings.pop(number)
                yield Bond((first, last), (opening, place))
            else:
                rings[number] = last, place
        elif token == "(":
            branches.append(last)
        elif token == ")":
            last = branches.pop()
        elif token == ".":
            last = -1
