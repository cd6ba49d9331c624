from fractions import Fraction

import numpy as np
import pytest

import streamkm
from streamkm.core.exact_sums import accumulator_of, exact_value, new_accumulator
from streamkm.kernels.cpu.accumulate import add_all_exactly


def wide_values(seed, shape, exponents):
    rng = np.random.default_rng(seed)
    return np.ldexp(rng.standard_normal(shape), rng.integers(*exponents, shape))


@pytest.mark.parametrize("exponents", [(-1080, 1020), (0, 1), (-70, 70), (-1080, -900)])
@pytest.mark.parametrize("seed", range(4))
def test_an_accumulator_is_exact_over_all_of_float64(seed, exponents):
    values = wide_values(seed, 500, exponents)
    values = np.abs(values) if seed % 2 else values
    add_all_exactly(compiled := new_accumulator(), np.insert(values, [3, 499], np.nan))
    assert (
        exact_value(accumulator_of(values)) == exact_value(compiled) == sum(map(Fraction, values))
    )


@pytest.mark.parametrize("exponents", [(0, 1), (-60, 60), (-1070, 400)])
@pytest.mark.parametrize("seed", range(3))
def test_a_center_is_the_correctly_rounded_mean(seed, exponents):
    rows = wide_values(seed, (301, 9), exponents)
    center = streamkm.cluster(rows, 1, init=rows[:1]).centers[0]
    assert center.tolist() == [float(sum(map(Fraction, column)) / 301) for column in rows.T]
