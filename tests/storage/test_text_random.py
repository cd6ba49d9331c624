"""A seeded share of the fuzzer's work."""

import runpy
from pathlib import Path

import pytest

from streamkm.core.settings import Resources
from streamkm.runtime.context import start_runtime

FUZZER = runpy.run_path(str(Path(__file__).parents[2] / "tools" / "fuzz_text.py"))


@pytest.fixture(scope="module")
def runtime():
    with start_runtime(Resources(threads=2)) as runtime:
        yield runtime


@pytest.mark.parametrize("seed", range(150))
def test_a_random_dialect_reads_back_exactly(seed, runtime, tmp_path):
    FUZZER["check_round_trip"](seed, runtime, tmp_path)


@pytest.mark.parametrize("seed", range(80))
def test_damage_ends_in_a_result_or_a_clear_error(seed, runtime, tmp_path):
    FUZZER["check_damage"](seed, runtime, tmp_path)
