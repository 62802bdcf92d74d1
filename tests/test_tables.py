import csv
import gzip
import io
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jumpflow.models.errors import InputError
from jumpflow.training.reading import Reading
from jumpflow.training.tables import open_table, read_lines

NAMES = ["zoé", "mary ann", "NA", "null"]
CSV = "name,country\nzoé,FR\nmary ann,US\nNA,NA\nnull,nan\n"
CLEAN = {
    "data.txt": "zoé\nmary ann\nNA\nnull\n",
    "one.csv": "name\nzoé\nmary ann\nNA\nnull\n",
    "data.csv": CSV.replace("name", "text"),
    "data.tsv": CSV.replace("name", "Sequence").replace(",", "\t"),
    "data.jsonl": '{"id": 1, "text": "zo\\u00e9"}\n{"text": "mary ann"}\n{"text": "NA"}\n{"text": "null"}\n',
    "data.smi": "CCO ethanol\nc1ccccc1\tbenzène ring\nN\n",
    "data.fasta": ">a one\nACG\nT\n>b\nGg\n",
    "data.a2m": ">a\nacG-\nT.\n>b\n..GCAt\n",
}
EXPECTED = {".smi": ["CCO", "c1ccccc1", "N"], ".fasta": ["ACGT", "Gg"], ".a2m": ["G-T", "GCA"]}
SAVED = {
    "clean": str.encode,
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": lambda text: text.replace("\n", "\r").rstrip().encode(),
    "spaced": lambda text: ("\n " + text.replace("\n", " \n\n \n ")).encode(),
    "decomposed": lambda text: text.replace("é", "e\u0301").replace("\\u00e9", "e\\u0301").encode(),
    "gzipped": lambda text: gzip.compress(text.encode()),
}


@pytest.fixture
def read(tmp_path):
    """A file's columns and then its rows."""

    def read(name, content, **flags):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        with open_table(tmp_path / name, Reading(**flags), read.said.append) as table:
            return [list(table.columns), *table.rows]

    read.said = []
    return read


@pytest.mark.parametrize("way", SAVED)
@pytest.mark.parametrize("name", CLEAN)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, name, way):
    path = tmp_path / (name.upper() + ".gz" if way == "gzipped" else name)
    path.write_bytes(SAVED[way](CLEAN[name]))
    assert read_lines(path) == EXPECTED.get(Path(name).suffix, NAMES)


@pytest.mark.parametrize(
    "text",
    [
        *(CSV.replace(",", delimiter) for delimiter in [";", "\t", "|", " , "]),
        "Names\n\n" + CSV,
        "Names, by country;\nMade by;me\n;\n" + CSV.replace(",", ";"),
        "sep=;\n" + CSV.replace(",", ";"),
        CSV.replace("\n", ",,\n,,,\n"),
        CSV.replace("zoé", ' "zoé" ').replace("mary ann", "mary ann\u00a0"),
        CSV.replace("NA,NA", "\ufeffname,country\nNA,NA"),
    ],
)
def test_a_table_as_spreadsheets_save_it_reads_like_a_clean_one(read, text):
    assert read("data.csv", text, column=" NAME", label_column="Country") == list(
        csv.reader(io.StringIO(CSV))
    )


CELLS = st.text('ab ,;\t|"\n', max_size=6).map(lambda text: f"x{text}".strip())


@given(st.lists(st.lists(CELLS, min_size=2, max_size=2), min_size=1), st.sampled_from(",;\t"), st.booleans())
def test_whatever_the_csv_module_writes_comes_back(tmp_path_factory, rows, delimiter, quote_all):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    with path.open("w", newline="") as file:
        writer = csv.writer(file, delimiter=delimiter, quoting=csv.QUOTE_ALL if quote_all else 0)
        writer.writerows([["note", "text"], *rows])
    with open_table(path, Reading(), print) as table:
        assert list(table.rows) == rows


@pytest.mark.parametrize(
    ("name", "text", "flags", "rows"),
    [
        ("a.csv", ",text\n0,x\n", {}, [["", "text"], ["0", "x"]]),
        ("a.csv", "x,1\ny,2\n", {"header": False, "column": "1"}, [["1", "2"], ["x", "1"], ["y", "2"]]),
        ("a.csv", "who\nLee, A\nWu, B\n", {"column": "who"}, [["who"], ["Lee, A"], ["Wu, B"]]),
        ("a.csv", "text;n\nx;1,5\ny\n", {}, [["text", "n"], ["x", "1,5"], ["y", ""]]),
        ("a.csv", "x,y\n", {"format": "text"}, [["sequence"], ["x,y"]]),
        ("a.txt", "who\tn\nx\t1\n", {"label_column": "n"}, [["who", "n"], ["x", "1"]]),
        ("a.tsv", 'text\tn\n"Hi" I said\t1\n', {}, [["text", "n"], ['"Hi" I said', "1"]]),
        ("a.smi", "CC\nCO wood alcohol\n", {}, [["sequence", "id"], ["CC", ""], ["CO", "wood alcohol"]]),
        ("a.smi", "id\tSMILES\tn\na b\tCC\t1\n", {}, [["id", "SMILES", "n"], ["a b", "CC", "1"]]),
        ("a.fa", "; note\n>a b\nAC GT\n>c\n", {}, [["id", "sequence"], ["a b", "ACGT"], ["c", ""]]),
        ("a.jsonl", '"x"\n', {}, [["sequence"], ["x"]]),
        ("a.jsonl", '{"text": 7, "a": [1], "b": null}', {}, [["text", "a", "b"], ["7", "[1]", ""]]),
    ],
)
def test_columns_are_kept(read, name, text, flags, rows):
    assert read(name, text, **flags) == rows


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_needs_its_flag(read, encoding):
    with pytest.raises(InputError, match=r"a\.txt.*not UTF-8.*--encoding"):
        read("a.txt", "zoé\n".encode(encoding))
    assert read("a.txt", "zoé\n".encode(encoding), encoding=encoding)[1:] == [["zoé"]]


@pytest.mark.parametrize(
    ("name", "content", "flags", "cause"),
    [
        *((name, "\ufeff \r\n", {}, "is empty") for name in CLEAN),
        ("a.csv", "text,n\n", {}, "is empty"),
        ("a.csv", CSV, {}, "--column with one of 'name', 'country'"),
        ("a.csv", "text,smiles\nx,C\n", {}, "which column"),
        ("a.csv", CSV, {"column": "place"}, "no column 'place'; it has 'name', 'country'"),
        ("a.csv", CSV, {"column": "name", "label_column": "land"}, "--label-column: .* no column 'land'"),
        ("a.csv", CSV, {"column": "name", "label_column": "name"}, "holds the sequences"),
        ("a.csv", "a,a\nx,y\n", {"column": "a"}, "2 columns 'a'"),
        ("a.csv", "emma\nzoe\n", {}, "is 'emma' the header.*--no-header"),
        ("a.csv", "text,n\nx,1\nx,y,2\nz,3\n", {}, "line 3: 3 cells under 2"),
        ("a.csv", 'text,n\nx,"1\ny,2\n', {}, 'line 2: .* starts with "'),
        ("a.txt", ">a\nACGT\n", {}, "--format fasta"),
        ("a.txt", '{"text": "x"}\n', {}, "--format jsonl"),
        ("a.fasta", "ACGT\n>a\nAC\n", {}, "FASTA starts with"),
        ("a.jsonl", '"x"\n\n{"text"\n', {}, "line 3"),
        ("a.jsonl", '{"text": ["x"]}', {}, "'text' is not a string"),
        ("a.jsonl", '"\\ud800"', {}, "line 1.*surrogate"),
        ("a.txt.gz", gzip.compress(b"x\n" * 99, mtime=0)[:-9], {}, "cut short"),
        ("a.txt", "x", {"encoding": "base64"}, "--encoding 'base64' is unknown"),
    ],
)
def test_a_bad_or_ambiguous_file_is_refused_with_its_cause(read, name, content, flags, cause):
    with pytest.raises(InputError, match=cause):
        read(name, content, **flags)


@pytest.mark.parametrize(
    ("name", "text", "remark"),
    [
        ("a.txt", CSV, "If it is a table, give --column"),
        ("a.csv", "Title\n\ntext,n\nx,1\n", "line 3"),
        ("a.jsonl", '{"text": "x"}\n' * 1000 + '{"text": "x", "late": 1}', "'late'"),
    ],
    ids=["table as text", "title", "late field"],
)
def test_what_may_be_unintended_is_remarked_on(read, name, text, remark):
    read(name, text)
    assert remark in read.said[0]
