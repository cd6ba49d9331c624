"""What each kind of file is read as, and what each kind of fault is told as."""

import bz2
import gzip
import json
import re
import tracemalloc
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from processes import script
from stores import ids_in

from streamkm.core.arrays import MAX_COLUMNS
from streamkm.core.errors import StreamkmError
from streamkm.core.messages import with_flags
from streamkm.core.read_options import ReadOptions, pick_columns
from streamkm.core.settings import Resources
from streamkm.runtime.context import start_runtime
from streamkm.storage.formats.text.lines import MAX_LINE
from streamkm.storage.open_input import open_input
from streamkm.storage.table import Table
from streamkm.storage.table_views import as_dense

NAN = np.nan
PAIRS = [[1.5, 2], [3, -4.25]]
LONG = "1.5,2,3\n" * 200_000  # Past the head, and past the first piece.


@dataclass
class Result:
    table: Table
    rows: np.ndarray
    ids: list[str] | None


@pytest.fixture
def read(tmp_path):
    def read(content, **reading):
        path = content if isinstance(content, Path) else tmp_path / "rows.txt"
        if path is not content:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        with start_runtime(Resources(threads=2)) as runtime:
            table = open_input(path, ReadOptions(**reading), runtime, lambda: tmp_path)
        count = table.shape[0]
        rows = table.read(0, count)
        ids = [name.decode() for name in ids_in(table, 0, count)] if table.id_width else None
        return Result(table, rows, ids)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "1.5 2\n3 -4.25\n",
        "# made by hand\n\n   1.5 \t 2  \n\n# 7 8\n \n3 -4.25",
        "% matrix\n1.5 2 # first\n+3. -425e-2\n",
        " " * 50 + "1.5" + " " * 50 + "2\n3\t−4.25\n",
        "0.15D+01 0.2d1\r3 -4.25\r",
        "\ufeff1.5,2\r\n3,-4.25\r\n",
        "1.5,2\r\r\n3,-4.25\r\r\n",
        "1.5" + " " * 40 + ", 2\n  3,   -4.25  \n",
        '"1.5","2"\n" 3 ","-4.25"\n"",""\n',
        "1.5,2,\n3,-4.25,\n,,\n",
        ",1.5,2\n,3,-4.25\n",
        "1.5\t\t2\n3\t-4.25\n",
        "1.5\t\t2\n3\t\t-4.25\n",
        "1,5;2\n3;-4,25\n",
        "1,5 2\n3 -4,25\n",
        '"1,5",2\n3,"-4,25"\n',
        "1.5|2\n3|-4.25\n",
        "2 2\n1.5 2\n3 -4.25\n",
        "2\n1.5 2\n3 -4.25\n",
        "Results of run 7\n\n1.5 2\n3 -4.25\n",
        "sep=;\nx;y\n1.5;2\n3;-4.25\n",
        "Survey,\nYear:,2024,,\n\nx,y\nm,kg\n1.5,2\n3,-4.25\n",
        "0 1:1.5 2:2\n1 1:3 2:-4.25 \n",
        "a qid:3 1:2 0:1.5 # remark\n1,2 0:3 1:-4.25\n",
    ],
)
def test_dialects(read, text):
    result = read(text)
    assert_array_equal(result.rows, PAIRS)
    assert result.ids is None


@pytest.mark.parametrize(
    ("text", "ids", "names"),
    [
        ('"x" "y"\r\n"c" 1.5 2\r\n"a b" 3 -4.25\r\n', ["c", "a b"], ["x", "y"]),
        ('"x" "y"\n"7" 1.5 2\n"3" 3 -4.25\n', ["7", "3"], ["x", "y"]),
        ("x y\n1 1.5 2\n2 3 -4.25\n", ["1", "2"], ["x", "y"]),
        ('"","x","y"\n"1",1.5,2\n"2",3,-4.25\n', ["1", "2"], ["x", "y"]),
        (",0,1\n0,1.5,2\n1,3,-4.25\n", ["0", "1"], ["0", "1"]),
        (",0,1\n8,1.5,2\n5,3,-4.25\n", ["8", "5"], ["0", "1"]),
        (",400.5,410.5\na,1.5,2\nb,3,-4.25\n", ["a", "b"], ["400.5", "410.5"]),
        ("x,CustomerID,y,kind\n1.5,8,2,a\n3,5,-4.25,b\n", ["8", "5"], ["x", "y"]),
        ("#,x,y\n1,1.5,2\n2,3,-4.25\n", ["1", "2"], ["x", "y"]),
        ("# id x y\n8 1.5 2\n5 3 -4.25\n", ["8", "5"], ["x", "y"]),
        ("id,7,9\n8,1.5,2\n5,3,-4.25\n", ["8", "5"], ["7", "9"]),
        ('x,y,n\n1.5,2,"a, ""b"","\n3,-4.25,5"\n', ['a, "b",', '5"'], ["x", "y"]),
        ('n,x,y\n"a\nb,\r\nc",1.5,2\nd,3,-4.25\n', ["a b, c", "d"], ["x", "y"]),
        ("Plot 1\t1.5\t2\nPlot 2\t3\t-4.25\n", ["Plot 1", "Plot 2"], None),
        ("a\t1.5 2\nb\t3 -4.25\n", ["a", "b"], None),
        ("#ff0000,1.5,2\n#00ff00,3,-4.25\n", ["#ff0000", "#00ff00"], None),
        ("2 2\nthe 1.5 2\n, 3 -4.25\n", ["the", ","], None),
        ("t;x;y\n18.00.00;1,5;2\n19.00.00;3;-4,25\n", ["18.00.00", "19.00.00"], ["x", "y"]),
        (
            "x,y,t\n1.5,2,2024-01-02 10:30\n3,-4.25,12:30\n",
            ["2024-01-02 10:30", "12:30"],
            ["x", "y"],
        ),
    ],
)
def test_named_rows(read, text, ids, names):
    result = read(text)
    assert_array_equal(result.rows, PAIRS)
    assert (result.ids, result.table.column_names) == (ids, names and tuple(names))


@pytest.mark.parametrize("separator", " \t")
@pytest.mark.parametrize("first", range(12))
def test_any_word_names_a_vector(read, first, separator):
    words = ["#", '"We', "2010", "the", '"', "%", ",", "NA", "3,000", "#tag", "is\xa0it", "हि"]
    words = words[first:] + words[:first]
    rows = np.random.default_rng(first).normal(size=(12, 3))
    lines = (separator.join(map(str, [word, *row])) for word, row in zip(words, rows, strict=True))
    result = read("\n".join(lines))
    assert_array_equal(result.rows, rows)
    assert result.ids == words


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("1,,3\nNA,?,6\n#N/A,8,nan\n", [[1, NAN, 3], [NAN, NAN, 6], [NAN, 8, NAN]]),
        ("1\t\t3\n4\t5\t\n7\t8\t9\n\t1\t2\n", [[1, NAN, 3], [4, 5, NAN], [7, 8, 9], [NAN, 1, 2]]),
        ("NA NA\n1 inf\n", [[NAN, NAN], [1, np.inf]]),
        (",5,7\n1.5,2,3\n4,5,6\n", [[NAN, 5, 7], [1.5, 2, 3], [4, 5, 6]]),
        ("x,y\n1,\n2,\n", [[1, NAN], [2, NAN]]),
        ("3 2\n1 1\n2 2\n", [[3, 2], [1, 1], [2, 2]]),
        ("0,1,2\n3,4,5\n", [[0, 1, 2], [3, 4, 5]]),
        ("0,1,2\n0.5,1.0,2.5\n", [[0.5, 1, 2.5]]),
        ("land,2019,2020,2021\na,0.5,1.0,2.5\n", [[0.5, 1, 2.5]]),
        ("index,no\n1.33,2\n1.5,3\n", [[1.33, 2], [1.5, 3]]),
        ('"1,234.5",1\n"12,345",2\n', [[1234.5, 1], [12345, 2]]),
        ("1.234,5;1\n12\xa0345;2,5\n", [[1234.5, 1], [12345, 2.5]]),
        ("1,234;5\n", [[1.234, 5]]),
        ("1 2\n3 4\n", [[1, 2], [3, 4]]),
        ("x y\n2 2\n3 4\n5 6\n", [[2, 2], [3, 4], [5, 6]]),
        ("id_1,0,1\nid_2,5,3\n", [[0, 1], [5, 3]]),
        ("1,a note\n2,\n", [[1], [2]]),
        ("0.5 12:30\n", [[0.5]]),
        ("7", [[7]]),
        ("x\n1\n2\n", [[1], [2]]),
        ("1 3:5\n-1\n1 1:2\n", [[0, 0, 5], [0, 0, 0], [2, 0, 0]]),
    ],
)
def test_missing_cells_and_near_misses(read, text, rows):
    assert_array_equal(read(text).rows, rows)


def test_numbers_are_correctly_rounded(read):
    hard = ["2.2250738585072011e-308", "9007199254740993", "4.9e-324", "1.7976931348623157e308"]
    hard += ["1.00000000000000011102230246251565404236316680908203126", "-0.0", "0." + "3" * 800]
    assert read(" ".join(hard)).rows.tobytes() == np.array(list(map(float, hard))).tobytes()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 2\n\n# note\n3 4x\n5 6\n", "line 4, column 2: '4x' is not a number"),
        ("1 2x\n3 4\n5 6\n", "line 1, column 2: '2x'"),
        ("abc,2,3\n4,5,6\n", "line 1, column 1: 'abc'"),
        ("1.O\n2\n3\n", "line 1, column 1"),
        ("n,v\na,oops\nb,2\nc,3\n", "line 2, column 2: 'oops'"),
        ("x,y\n1,2\n3,oops\n", "line 3, column 2"),
        ("1.5 2\n3 4 5\n6 7 8\n", "line 1, column 3: .* 2 cells, but the rows have 3"),
        ("1 2 3\n4 5 6\n7 8 9 10\n", "line 3, column 4"),
        ("1 2 3\n4,5,6\n7,8,9\n1,1,1\n", "line 1"),
        ("x,y,z\n1.5\n4,5,6\n7,8,9\n", "line 2"),
        ("a 1 2 3\n# 1 2 x\nb 4 5 6\n", "line 2, column 4"),
        ("0,[1, 2, 3]\n9,[4, 5, 6]\n", r"line 1, column 2: '\[1'"),
        ("1,5;2,5\n1.500;2,5\n", "line 2, column 1: .*--decimal"),
        ("1 2\n" * 200 + "3 4\0\0\n", "line 201, column 2"),
        ("5 2\na 1 2\nb 3 4\n", "line 1: .* states 5 rows, but 2 follow"),
        ("1 1:2 2:3\n1 1:2 3\n1 1:2\n", "line 2, column 3: '3' is not index:value"),
        ("1 1:2 1:3\n", "line 1, column 3: '1:3' repeats"),
        ("1 1:2\n1 700000000:3\n", "line 2, column 2: .* limit"),
        ('a,b\n"1,234",5\n', "line 2: .* may be a decimal mark.*--decimal"),
        ("x\n1,5\n2,25\n", "one number or two.*--decimal comma"),
        ("0,1\n0.5,1.5\n", "line 1: .* a row or the columns' names.*--header"),
        ("a b\nc d\n", "no numbers"),
        ("\0" * 1000, "not look like text"),
        ("", "no rows"),
        ("# nothing\n\n", "nothing in"),
        ("x,y\n", "nothing in"),
        (gzip.compress(LONG.encode(), mtime=0)[:-50], "Cannot read"),
        (np.random.default_rng(0).bytes(4000), "--raw-type"),
        (LONG + "1,2,3e\n", "line 200001, column 3"),
        (gzip.compress((LONG + "1,2\n").encode(), mtime=0), "line 200001, column 3"),
        (LONG.replace("\n", ",\r\n") + "1,2,3,4", "line 200001, column 4"),
        (LONG.replace("1.5", "") + "1,2,3\n", "line 200001, column 1: .*--columns"),
        (LONG.replace("1.5", "a").encode() + b"\xe9,2,3\n", "line 200001, column 1: .*--encoding"),
    ],
    ids=lambda value: repr(value[:24]),  # Workers must agree on these: hence gzip's mtime.
)
def test_faults_are_named(read, text, message):
    with pytest.raises(StreamkmError) as caught:
        read(text)
    assert re.search(message, with_flags(caught.value.message))
    assert "rows.txt" in str(caught.value) and "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("text", "reading", "rows"),
    [
        ("0,1\n0.5,1.5\n", {"header": "yes"}, [[0.5, 1.5]]),
        ("0,1\n0.5,1.5\n", {"header": "no"}, [[0, 1], [0.5, 1.5]]),
        ("1 2\n3 4\n", {"header": "no"}, [[1, 2], [3, 4]]),
        ("x\n1,5\n2,25\n", {"decimal": "comma"}, [[1.5], [2.25]]),
        ("x\n1,5\n2,25\n", {"separator": "comma"}, [[1, 5], [2, 25]]),
        ('"1,234",5\n', {"decimal": "point"}, [[1234, 5]]),
        ("1:2:3\n", {"separator": ":"}, [[1, 2, 3]]),
        ("9 9 9\r\n\r\n1 2\r\n", {"skip_lines": 2}, [[1, 2]]),
        ("id,x,y,z\n1,2,3,4%\n", {"columns": "y,1-2"}, [[3, 1, 2]]),
        ("1 2 3\n# 5 6\n", {"id_column": 1}, [[2, 3], [5, 6]]),
        ("1 1:5 3:7\n", {"columns": [3, 2]}, [[7, 0]]),
    ],
)
def test_options_settle_it(read, text, reading, rows):
    assert_array_equal(read(text, **reading).rows, rows)


def test_columns_are_picked_by_name_number_and_range():
    assert pick_columns("c, 1-2,5-", 6, list("abcdef")) == [2, 0, 1, 4, 5]
    assert pick_columns("0,1", 3, ["", "0", "1"]) == [1, 2]
    assert pick_columns(ReadOptions(columns=np.arange(1, 3)).columns, 3) == [0, 1]
    for choice, message in (("0", "1 to 3"), ("2-4", "1 to 3"), ("1,1-2", "twice"), ("", "No col")):
        with pytest.raises(StreamkmError, match=message):
            pick_columns(choice, 3)


def test_what_was_understood_is_told(read):
    facts = read("Sales\nid;kind;x;\n1;a;0,5;\n;;;\n2;b;1;\n").table.facts
    assert facts == {
        "format": "text",
        "separator": "semicolon",
        "decimal mark": "comma",
        "title": "'Sales'",
        "header": "'id;kind;x;'",
        "using": "1 column ('x')",
        "ids": "'id'",
        "set aside": "'kind' (text)",
        "passed over": "1 empty or comment lines among the rows",
    }


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize(
    "pack", [bytes, gzip.compress, bz2.compress, lambda data: pa.compress(data, "zstd", True)]
)
def test_encodings_and_compression(read, encoding, pack):
    result = read(pack("name\tx\ty\r\nZoë\t1,5\t2\r\nJosé\t3\t-4,25\r\n".encode(encoding)))
    assert (result.rows.tolist(), result.ids) == (PAIRS, ["Zoë", "José"])


@pytest.mark.parametrize("shift", range(3))
def test_the_encoding_does_not_hang_on_where_its_sample_ends(read, shift):
    assert read("\n" * shift + "東京都千代田区丸の内 1\n" * 3000).ids[-1] == "東京都千代田区丸の内"


def test_a_stated_encoding_is_used(read):
    assert read("Köln,1\n".encode("cp850"), encoding="cp850").ids == ["Köln"]
    with pytest.raises(StreamkmError, match="'klingon' is unknown"):
        read("1\n", encoding="klingon")


def test_shards_may_be_empty(read, tmp_path):
    (folder := tmp_path / "shards").mkdir()
    for at, text in enumerate(["x,y\n1.5,2\n", "x,y\n", "", "x,y\n3,-4.25\n"]):
        (folder / f"{at}.csv.gz").write_bytes(gzip.compress(text.encode()))
    assert_array_equal(read(folder).rows, PAIRS)


@pytest.mark.parametrize("pack", [bytes, lambda data: gzip.compress(data, 1)])
@pytest.mark.parametrize(
    ("unit", "count", "message"),
    [(b"1", 4 * MAX_LINE, "longer than the limit"), (b"1 ", 8 * MAX_COLUMNS, "limit of 1,000,000")],
)
def test_input_past_the_limits_is_refused_in_bounded_memory(
    read, tmp_path, pack, unit, count, message
):
    (path := tmp_path / "huge").write_bytes(pack(b"1 2\n" + unit * count))
    tracemalloc.start()
    try:
        with pytest.raises(StreamkmError, match=message):
            read(path)
        assert tracemalloc.get_traced_memory()[1] < 3.5 * MAX_LINE
    finally:
        tracemalloc.stop()


def test_sparse_rows_are_made_dense_a_few_at_a_time(read):
    table = as_dense(read("1 100000:1\n" * 40).table)
    assert table.shape == (40, 100_000)
    assert max(map(len, table.segments(range(40), 40))) <= 10


def test_a_changed_file_is_noticed(read, tmp_path):
    first = read("1 2\n3 4\n").table
    assert read("1 2\n").table.identity() != first.identity()
    assert str(tmp_path) not in json.dumps(first.identity())
    with pytest.raises(StreamkmError, match="has changed"):
        first.read(0, 2)


ON_RANKS = """
import sys, pathlib, numpy as np
from streamkm.core.read_options import ReadOptions
from streamkm.core.settings import Resources
from streamkm.runtime.context import start_runtime
from streamkm.storage.open_file import Opener

folder, *sources = map(pathlib.Path, sys.argv[1:])
with start_runtime(Resources(memory="6M")) as runtime:
    for source in sources:
        table = Opener(runtime, lambda: folder).file(source, ReadOptions())
        count = table.shape[0]
        saved = folder / f"{source.name}.{runtime.comm.rank}.npz"
        ids = np.concatenate([*table.read_ids(0, count)])
        np.savez(saved, rows=table.read(0, count), ids=ids, cuts=table.segment_starts)
assert "pandas" not in sys.modules
"""


@pytest.mark.parametrize("ranks", [1, 3])
def test_every_rank_sees_the_same_rows(tmp_path, ranks):
    rows = np.random.default_rng(0).normal(size=(5000, 2))
    text = "5000 2\n" + "".join(f"w{at} {x} {y}\r\n" for at, (x, y) in enumerate(rows))
    (plain := tmp_path / "plain").write_text(text)
    (packed := tmp_path / "packed").write_bytes(gzip.compress(text.encode("utf-16")))
    # A launcher passes on only so much of standard input.
    short = "".join(text.splitlines(keepends=True)[1:501])
    script(ON_RANKS, tmp_path, plain, packed, "-", ranks=ranks, input=short)
    for name, count in (("plain", 5000), ("packed", 5000), ("-", 500)):
        for rank in range(ranks):
            with np.load(tmp_path / f"{name}.{rank}.npz") as saved:
                assert_array_equal(saved["rows"], rows[:count])
                assert saved["ids"].tolist() == [b"w%d" % at for at in range(count)]
                assert len(saved["cuts"]) > count // 2500


@pytest.mark.parametrize("separator", [",", ";", "\t"])
@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("width", [1, 3])
def test_a_row_of_missing_cells_keeps_its_place(read, separator, header, width):
    rows = np.random.default_rng(0).random((120_000, width))
    rows[[0, 7, 8, *range(20_000, 100_000)]] = NAN
    frame = pd.DataFrame(rows, columns=[*"abc"][:width])
    padding = (separator * (width - 1) + "\n") * 600_000  # Longer than a piece.
    decimal = "," if separator == ";" else "."
    text = frame.to_csv(index=False, header=header, sep=separator, decimal=decimal)
    assert_array_equal(
        read(text + padding, decimal={",": "comma", ".": "auto"}[decimal]).rows, rows
    )


@pytest.mark.parametrize(
    "text",
    [
        "id,x,y\na,1.5,2\n,,\nb,3,-4.25\n",
        "Sales,\n,\nx,y\n1.5,2\n3,-4.25\n",
        ",\nx,y\n1.5,2\n3,-4.25",
    ],
)
def test_separators_alone_are_no_row_beside_ids_or_above_the_header(read, text):
    assert_array_equal(read(text).rows, PAIRS)
