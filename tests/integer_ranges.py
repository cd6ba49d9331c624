"""Rows that drive each integer in the screen to its limit. Also run for each instruction set."""

import math

import numpy as np
from hard_rows import int8_codes

import streamkm
from streamkm.kernels.cpu import quantize as codes


def rounded_up(columns, norm):
    """Values just past a half, so that all round up, whose norm is just within the limit."""
    values = np.full(columns, math.floor(norm / math.sqrt(columns) - 0.501) + 0.501)
    for at in range(columns):
        if np.linalg.norm(values + (np.arange(columns) == at)) <= norm:
            values[at] += 1
    return values


def with_norm(values, norm):
    """The last value takes up the rest, since the scale is chosen so as to reach the limit."""
    values[-1] = math.sqrt(norm**2 - np.square(values[:-1]).sum())
    return values


def mislabels(row, center, is_int8):
    """A sum that overflows turns negative, and the right center then seems the farthest."""
    centers = np.array([0 * center, 0.5 * center, -0.5 * center, center, -center])
    with int8_codes(is_int8):
        run = streamkm.cluster(centers, 5, init=centers, max_iter=0)
        predicted = run.predict(row[None])[0]
        rows = np.array([row, -row, *centers])
        assigned = streamkm.cluster(rows, 5, init=centers, max_iter=0).labels[0]
    return (predicted, assigned) != (3, 3)


def full_lane():
    """The columns that add up in one int16, at the largest norms, and all rounding up."""
    lane = [column for column in range(2 * codes.RUN) if column % 4 < 2]
    row, center = np.zeros((2, 2 * codes.RUN))
    for vector, limits in ((row, codes.ROW_LIMITS), (center, codes.CENTER_LIMITS)):
        norm = min(limits[1], limits[0] * math.sqrt(len(lane)))
        vector[lane] = with_norm(rounded_up(len(lane), norm), norm) / norm
    return mislabels(row, center, is_int8=True)


def full_pair():
    """Neighbouring bytes at their largest, whose two products are added with saturation."""
    row = np.zeros(64)
    row[1:3] = row[4:6] = 1
    return mislabels(row, row, is_int8=True)


def widest_bytes():
    return mislabels(row := np.ones(codes.WIDEST_INT8), row, is_int8=True)


def one_word():
    """All of the norm in one int16."""
    return mislabels(row := np.eye(16)[3], row, is_int8=False)


def widest_words():
    """As many columns as are allowed, and all round up."""
    row = np.full(1_000_000, 31.501)
    row[::3] = 32.501
    return mislabels(row := with_norm(row, codes.CODE_NORM), row, is_int8=False)


CASES = [full_lane, full_pair, widest_bytes, one_word, widest_words]

if __name__ == "__main__":
    print([case.__name__ for case in CASES if case()])
