"""What the columns that were not clustered say of each cluster: categories, and text."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamkm.api.report.cluster_summary import ClusterSummary, RowsByCluster
from streamkm.core.arrays import Array
from streamkm.runtime.context import Runtime
from streamkm.storage.columns.arrow_values import as_arrow, values_of
from streamkm.storage.columns.records import records_of
from streamkm.storage.formats.arrow import column_types as kinds
from streamkm.storage.table import Table

LONGEST_TEXT, LONGEST_CATEGORY = 240, 48  # Characters.
MOST_LOOKED_AT, MOST_CATEGORIES, MOST_VALUES = 16, 4, 300
COMMON = 0.15  # A second value is named if it has this share of a cluster, and no less than usual.


class Category(NamedTuple):
    name: str
    values: list[str]
    codes: Array  # For each row of the sample.
    overall: Array  # Each value's share of all rows.


@dataclass(frozen=True)
class OtherColumns:
    sample: RowsByCluster
    categories: list[Category]
    texts: dict[int, str]  # Of the typical and outlying rows.

    def commonest(self, category: Category, cluster: int) -> list[tuple[str, float, float]]:
        """Values, each with its share of the cluster and of the whole."""
        codes = category.codes[self.sample.of(cluster)]
        shares = np.bincount(codes) / len(codes)
        first, *others = np.argsort(-shares, kind="stable")[:2].tolist()
        shown = [
            first,
            *(code for code in others if shares[code] >= max(COMMON, category.overall[code])),
        ]
        return [(category.values[code], shares[code], category.overall[code]) for code in shown]


def other_columns(
    table: Table, summary: ClusterSummary, sizes: Array, runtime: Runtime
) -> OtherColumns:
    """Not collective."""
    records, sample = records_of(table, runtime, others_only=True), summary.sample
    names = [field.name for field in records.schema if _may_describe(field.type)][:MOST_LOOKED_AT]
    if not (names and len(sample.rows)):
        return OtherColumns(sample, [], {})
    sampled, examples = np.sort(sample.rows), np.array(sorted(summary.names))

    def read(rows: range) -> list[list[pa.Array]]:
        own = [at[slice(*at.searchsorted([rows.start, rows.stop]))] for at in (sampled, examples)]
        runtime.progress.advance(len(rows))
        if not any(map(len, own)):
            return []
        found = records.read(rows.start, rows.stop)
        return [
            [_texts(found[name].take(as_arrow(at - rows.start)), longest) for name in names]
            for at, longest in zip(own, (LONGEST_CATEGORY, LONGEST_TEXT), strict=True)
        ]

    runtime.progress.begin("reading the other columns", table.shape[0] // runtime.comm.size)
    parts = [*filter(None, runtime.pool.stream(read, records.segments(table.shape[0])))]
    weights = sizes[sample.labels] / np.bincount(sample.labels)[sample.labels] / sizes.sum()
    categories, texts = [], []
    for at, name in enumerate(names):
        cells, longer = (pa.concat_arrays([part[side][at] for part in parts]) for side in (0, 1))
        coded = cells.dictionary_encode()
        if 1 < len(coded.dictionary) <= min(MOST_VALUES, len(cells) // 4):
            codes = values_of(coded.indices, np.int32)[sampled.searchsorted(sample.rows)]
            values = [value or "(blank)" for value in coded.dictionary.to_pylist()]
            categories.append(Category(name, values, codes, np.bincount(codes, weights)))
        elif kinds.is_text(records.schema.field(name).type):
            texts.append(longer.to_pylist())
    categories.sort(key=lambda category: -_association(category, sample.labels, weights))
    text: list[str] = max(texts, key=_wordiness, default=[])
    shown = dict(zip(examples.tolist(), text, strict=True)) if _wordiness(text) > 0.5 else {}
    return OtherColumns(sample, categories[:MOST_CATEGORIES], shown)


def _may_describe(kind: pa.DataType) -> bool:
    plain = kinds.plain_type(kind)
    return kinds.is_text(kind) or pa.types.is_boolean(plain) or pa.types.is_integer(plain)


def _texts(cells: pa.ChunkedArray, longest: int) -> pa.Array:
    strings = cells.cast(pa.string()).combine_chunks()
    blank, ellipsis = as_arrow(np.array([b"", "…".encode()]))
    strings = pc.coalesce(strings, blank)
    is_long = as_arrow(values_of(pc.utf8_length(strings), np.int32) > longest)
    cut = pc.binary_join_element_wise(pc.utf8_slice_codeunits(strings, 0, longest), ellipsis, blank)
    return pc.if_else(is_long, cut, strings)


def _wordiness(texts: list[str]) -> float:
    """Unlike codes and dates, sentences have several words, or letters outside ASCII."""
    words = (
        sum(any(map(str.isalpha, word)) for word in text.split()) - text.isascii() for text in texts
    )
    letters = sum(not mark.isascii() for text in texts for mark in text)
    return (sum(words) + letters / 4) / max(len(texts), 1)


def _association(category: Category, labels: Array, weights: Array) -> float:
    """How much knowing a row's cluster helps to guess its value (Goodman and Kruskal's tau)."""
    pairs, places = np.unique(labels * np.int64(MOST_VALUES) + category.codes, return_inverse=True)
    shares, whole = np.bincount(places, weights), np.square(category.overall).sum()
    within = np.sum(np.square(shares) / np.bincount(labels, weights)[pairs // MOST_VALUES])
    return float((within - whole) / (1 - whole))
