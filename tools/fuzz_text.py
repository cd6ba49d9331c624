"""Random tables in random dialects: each must read back exactly, wherever it is cut, and after
random damage must end in a result or in a clear error.

    python tools/fuzz_text.py [SEEDS [FIRST_SEED]]
"""

import gzip
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from random import Random
from unittest.mock import patch

import numpy as np

from streamkm.core.errors import StreamkmError
from streamkm.core.read_options import ReadOptions
from streamkm.core.settings import Resources
from streamkm.runtime.context import Runtime, start_runtime
from streamkm.storage.open_file import Opener

WORDS = ["oak", "Zoë", "New York", "a,b", 'say "hi"', "x;y", "it's", "#7b", "東京", "Plot 7"]
SPLINTERS = [*(bytes([byte]) for byte in b'"#%,;:|\t\n\r -.eD0x?\0\xff'), b"NA", b"\n\n", b'","']


@dataclass(frozen=True)
class Written:
    text: str
    rows: np.ndarray
    ids: list[bytes] | None


def write_table(random: Random) -> Written:
    count, width = random.choice([3, 8, 60]), random.choice([2, 3, 9])
    separator = random.choice([" ", "   ", "\t", ",", ", ", ";", "|"])
    blank = not separator.strip(" ")
    decimal = "." if "," in separator else random.choice("..,")
    style = random.choice(["{!r}", "{:.4f}", "{:.6e}", "{:+.2E}", "{:.0f}"])
    exponent, quote_all = random.choice("EED"), random.random() < 0.15
    missing = random.choice(["NA", "?", "nan", "NA" if blank else ""])
    text_at = random.choice([None, 0, 0, width])

    def cell(text: str) -> str:
        special = any(mark in text for mark in ('"', separator[0]))
        return '"' + text.replace('"', '""') + '"' if special or quote_all else text

    def line(cells: list[str], name: str) -> str:
        if text_at is not None:
            cells.insert(text_at, name)
        return " " * blank * random.randrange(3) + separator.join(map(cell, cells))

    lines = random.choice([[], ["# a comment, with 1 number"], ["The title of this table", ""]])
    if random.random() < 0.5:
        lines.append(line([f"v{at}" for at in range(width)], "name"))
    rows, ids = np.empty((count, width)), random.choices(WORDS, k=count)
    for at in range(count):
        texts = [style.format(random.gauss(0, 10 ** random.randrange(5))) for _ in range(width)]
        rows[at] = list(map(float, texts))
        texts = [text.replace(".", decimal).replace("E", exponent) for text in texts]
        if at > 1 and random.random() < 0.2:
            gap = random.randrange(width)
            rows[at, gap], texts[gap] = np.nan, missing
        lines += [line(texts, ids[at]), *random.choice([[]] * 8 + [[""], [" "], ["# a note"]])]
    end = random.choice(["\n", "\n", "\r\n", "\r"])
    text = end.join(lines) + random.choice([end, ""])
    return Written(text, rows, None if text_at is None else [name.encode() for name in ids])


def read(data: bytes, piece_bytes: int, runtime: Runtime, folder: Path) -> tuple:
    """The rows and the ids, from pieces of the given size."""
    (path := folder / "table").write_bytes(data)
    with patch.object(runtime.memory, "text_bytes", piece_bytes):
        table = Opener(runtime, lambda: folder).file(path, ReadOptions())
    count = table.shape[0]
    return table.read(0, count), [
        name for ids in table.read_ids(0, count) for name in ids
    ] if table.id_width else None


def check_round_trip(seed: int, runtime: Runtime, folder: Path) -> None:
    random = Random(seed)
    written = write_table(random)
    data = written.text.encode(random.choice(["utf-8"] * 4 + ["utf-8-sig", "utf-16"]))
    data = gzip.compress(data) if random.random() < 0.1 else data
    rows, ids = read(data, random.randint(1 + len(data) // 40, len(data)), runtime, folder)
    np.testing.assert_array_equal(rows, written.rows, strict=True)
    np.testing.assert_equal(ids, written.ids)


def check_damage(seed: int, runtime: Runtime, folder: Path) -> None:
    random = Random(seed)
    data = bytearray(write_table(random).text.encode()[: random.choice([12, 60, None, None])])
    for _ in range(random.choice([1, 1, 3, 20])):
        at = random.randrange(len(data) + 1)
        data[at : at + random.choice([0, 1, 9])] = random.choice(SPLINTERS)
    outcomes = []
    for piece_bytes in (len(data), 1 + len(data) // 7):
        try:
            outcomes.append(read(bytes(data), piece_bytes, runtime, folder))
        except StreamkmError as error:
            assert "table" in str(error) and "\n" not in str(error), error
            outcomes.append(None)
    np.testing.assert_equal(*outcomes)


def main(seeds: int = 2000, first: int = 0) -> int:
    failures = 0
    with start_runtime(Resources(threads=1)) as runtime:
        for seed in range(first, first + seeds):
            for check in (check_round_trip, check_damage):
                with tempfile.TemporaryDirectory() as folder:
                    try:
                        check(seed, runtime, Path(folder))
                    except Exception as error:
                        failures += 1
                        print(f"{check.__name__}, seed {seed}: {error!r:.200}")
    print(f"{failures} failures in {seeds} seeds")
    return min(failures, 1)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
