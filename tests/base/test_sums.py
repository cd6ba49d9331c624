from fractions import Fraction

import numpy as np
import pytest

import streamkm
from streamkm.base.sums import balance, ledger_of, new_ledger
from streamkm.kernels.sums import enter_all


def wide_values(seed, shape, exponents):
    rng = np.random.default_rng(seed)
    return np.ldexp(rng.standard_normal(shape), rng.integers(*exponents, shape))


@pytest.mark.parametrize("seed", range(5))
def test_a_ledger_is_exact_over_all_of_float64(seed):
    values = wide_values(seed, 500, (-1080, 1020))
    enter_all(compiled := new_ledger(), values)
    assert balance(ledger_of(values)) == balance(compiled) == sum(map(Fraction, values))


@pytest.mark.parametrize("exponents", [(0, 1), (-60, 60), (-1070, 400)])
@pytest.mark.parametrize("seed", range(3))
def test_a_center_is_the_correctly_rounded_mean(seed, exponents):
    rows = wide_values(seed, (301, 9), exponents)
    center = streamkm.cluster(rows, 1, init=rows[:1]).centers[0]
    assert center.tolist() == [float(sum(map(Fraction, column)) / 301) for column in rows.T]
