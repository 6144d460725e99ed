"""Spells the shared structs of csrc/kernels.h as kernel arguments."""

from torch import Tensor

Words = tuple[Tensor | float | None, ...]


def cloud(points: Tensor, lengths: Tensor | None) -> Words:
    return points, lengths, points.shape[1]


def search(
    queries: Tensor, points: Tensor, query_lengths: Tensor | None, lengths: Tensor | None, k: int
) -> Words:
    return points.shape[0], *cloud(queries, query_lengths), *cloud(points, lengths), k


def bins(offsets: Tensor, k: int) -> Words:
    batch, queries, edges = offsets.shape
    return offsets, batch * queries, k, edges - 1


def rows(features: Tensor, offsets: Tensor) -> Words:
    return features, features.shape[3], *bins(offsets, features.shape[2])


def table(values: Tensor, lengths: Tensor | None) -> Words:
    return values, lengths, *values.shape
