import subprocess
import sys

import numpy as np
import pytest
from rdkit import Chem

from jumpflow.models import bpe
from jumpflow.models.errors import InputError
from jumpflow.models.smiles import Style, rewrite, style_of
from jumpflow.models.tokenizer import BLANK, Tokenizer
from jumpflow.models.tokenizer_spec import TokenizerSpec
from jumpflow.training.corpus import read_corpus
from jumpflow.training.reading import Reading

SENTENCES = ["the cat sat", "the dog sat", "the cat ate zoé", "cat and dog"] * 3
AROMATIC = [
    "c1ccccc1",
    "OC(=O)c1ccc(Cl)cc1Br",
    "Cc1cc[nH]c1",
    "c1ccccc1-c1cc[n+](C)cc1",
    "Cn1cnc2c1c(=O)n(C)c(=O)n2C",
    "[2H]c1ccsc1/C=C/[C@H](N)O",
    "c%10ccc2ccccc2c%10N(=O)=O.[Na+]",
]
KEKULE = Tokenizer(tuple("CNO1=()"), "smiles", Style("kekule"))


def trained(folder, lines, name="data.txt", **flags):
    """As a checkpoint would give it back."""
    (folder / name).write_text("\n".join(lines), encoding="utf-8")
    corpus = read_corpus(folder / name, None, None, np.random.default_rng(0), print, Reading(**flags))
    stored = TokenizerSpec.of(corpus.tokenizer).model_dump_json()
    tokenizer = TokenizerSpec.model_validate_json(stored).build()
    assert tokenizer == corpus.tokenizer
    return tokenizer


def spelled(tokenizer, ids):
    return [None if each == BLANK else tokenizer.vocabulary[each] for each in ids]


@pytest.mark.parametrize("kind", ["char", "word", "smiles", "bpe"])
def test_text_comes_back_or_has_its_own_error(tmp_path, kind):
    tokenizer = trained(tmp_path, SENTENCES, tokens=kind)
    texts = ["dog ate zoe\u0301", "", "the c€t", "cat " * 30, "the \ud800", "cat", "c" + "\u0301" * 10**6]
    data, errors = tokenizer.encode(texts, 20)
    assert tokenizer.decode(data) == ["dog ate zoé", "cat"]
    codes = {1: "empty", 2: "unknown_token", 3: "too_long", 4: "unknown_token", 6: "too_long"}
    assert {index: error.code for index, error in errors.items()} == codes
    assert "€" in errors[2].message
    with pytest.raises(InputError, match="€"):
        tokenizer.ids_of("€")


@pytest.mark.parametrize(
    ("kind", "template", "tokens", "cats"),
    [
        ("word", "the _ _ sat", ["the", None, None, "sat"], ["cat"]),
        ("bpe", "the _ _ sat", ["the", None, None, " sat"], ["cat", " cat"]),
        ("bpe", "_ cat_", [None, " cat", None], ["cat", " cat"]),
    ],
)
def test_a_blank_between_spaces_is_one_word(tmp_path, kind, template, tokens, cats):
    tokenizer = trained(tmp_path, SENTENCES, tokens=kind)
    assert spelled(tokenizer, tokenizer.encode_template(template, "_")) == tokens
    assert spelled(tokenizer, tokenizer.ids_of("cat")) == cats


def test_bpe_merges_the_commonest_pair_first_and_never_across_words():
    merges = bpe.learn_merges(["ab ab abc", "ab"], 5)
    assert merges == (("a", "b"),)
    assert bpe.cutter(merges)("cab  😀😀ab") == ["c", "ab", " ", " ", "😀", "😀", "ab"]


def test_smiles_tokens_are_atoms():
    assert KEKULE.cut("Cl[C@@H](Br)c%12=C") == ["Cl", "[C@@H]", "(", "Br", ")", "c", "%12", "=", "C"]


def written(texts, **options):
    return [Chem.MolToSmiles(Chem.MolFromSmiles(text), **options) for text in texts]


def test_the_style_of_a_file_is_told():
    kekule = written(AROMATIC, kekuleSmiles=True)
    assert style_of(AROMATIC) == Style("aromatic")
    assert style_of(written(AROMATIC)) == Style("aromatic", canonical=True)
    assert style_of(kekule) == Style("kekule", canonical=True)
    assert style_of(["C1=CC=CC=C1O", "OCC"]) == Style("kekule")
    assert style_of(AROMATIC + kekule) == style_of(["no molecule"]) == Style()


@pytest.mark.parametrize("text", AROMATIC)
def test_rewriting_changes_the_spelling_and_never_the_molecule(text):
    kekule = rewrite(text, Style("kekule"))
    aromatic = rewrite(kekule, Style("aromatic"))
    assert written([kekule, aromatic]) == written([text, text])
    assert not Chem.MolFromSmiles(kekule, sanitize=False).GetAromaticAtoms()
    assert len(Chem.MolFromSmiles(aromatic, sanitize=False).GetAromaticAtoms()) >= 5
    assert (rewrite(kekule, Style("kekule")), rewrite(text, Style("aromatic"))) == (kekule, text)
    assert [rewrite(kekule, Style("aromatic", canonical=True))] == written([text])


@pytest.mark.parametrize(("name", "kind"), [("data.txt", "smiles"), ("data.smi", "char")])
def test_benzene_scores_on_a_kekule_model(tmp_path, name, kind):
    tokenizer = trained(tmp_path, ["C1=CC=CC=C1O", "OCC", "N(C)C"], name, tokens=kind)
    data, errors = tokenizer.encode(["c1ccccc1", "OC(", "c1cc"], 20)
    assert (tokenizer.decode(data), list(errors)) == (["C1=CC=CC=C1", "OC("], [2])


@pytest.mark.parametrize(
    ("fragment", "expected"),
    [
        ("Oc1ccccc1", "OC1=CC=CC=C1"),
        ("c1ccccc1C(=", "C1=CC=CC=C1C(="),
        ("c1cccn1", "C1=CC=CN1"),
        ("n1cccc1", "N1C=CC=C1"),
        ("CC1(", "CC1("),
        ("c1ccoc1", "O1C=CC=C1"),  # in its own order, the ring would close with a double bond
    ],
)
def test_a_fragment_keeps_its_ends(fragment, expected):
    assert "".join(spelled(KEKULE, KEKULE.encode_part(fragment, at_start=True))) == expected


def test_validity_is_rdkits_and_quiet(capfd):
    texts = ["CCO", "C1CC", "C(C)(C)(C)(C)C", "CC O", ""]
    assert (KEKULE.checks_validity, [*map(KEKULE.is_valid, texts)]) == (
        True,
        [True, False, False, False, False],
    )
    assert not capfd.readouterr().err
    with pytest.raises(InputError, match=r"valid_only.*--tokens smiles"):
        Tokenizer(("C",)).is_valid("C")


def test_without_the_libraries_characters_and_smiles_still_encode():
    script = """
import sys
sys.modules.update(rdkit=None, tokenizers=None)
import jumpflow.training.corpus
from jumpflow.models.tokenizer_spec import TokenizerSpec
for kind in "char", "smiles":
    tokenizer = TokenizerSpec(kind=kind, vocabulary="C 1".split(), smiles={"rings": "kekule"}).build()
    data, errors = tokenizer.encode(["CC", "c1ccccc1"], 9)
    print(tokenizer.decode(data), errors[1].code, tokenizer.checks_validity)
tokenizer.is_valid("C")
"""
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert ran.stdout == "['CC'] unknown_token False\n" * 2
    assert "InputError: valid_only: needs RDKit" in ran.stderr
