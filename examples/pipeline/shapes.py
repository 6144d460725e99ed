"""A data set in memory."""

import hashlib
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from riconv_ext.rotations import Up


class Split(NamedTuple):
    points: Tensor  # [S, N, 3], each centred and in the unit sphere
    labels: Tensor  # [S]
    parts: Tensor | None = None  # [S, N]

    def take(self, rows: Tensor | slice) -> Split:
        return Split(
            self.points[rows], self.labels[rows], None if self.parts is None else self.parts[rows]
        )

    def varied(self, count: int) -> list[int]:
        """The rows of a few shapes, from as many classes as there are."""
        place_in_class = (self.labels[:, None] == self.labels).tril(-1).sum(1)
        return place_in_class.argsort(stable=True)[:count].tolist()

    def to(self, device: torch.device) -> Split:
        parts = None if self.parts is None else self.parts.to(device)
        return Split(self.points.to(device), self.labels.to(device), parts)


@dataclass(frozen=True)
class ShapeSet:
    train: Split
    test: Split
    classes: list[str]
    up: Up
    part_labels: list[int] | None = None  # each part's number in its files, if that differs

    def with_classes(self, names: list[str]) -> ShapeSet:
        """Only the shapes of those classes, numbered in that order."""
        numbers = self.train.labels.new_tensor(
            [names.index(c) if c in names else -1 for c in self.classes]
        )
        train, test = (
            split._replace(labels=numbers[split.labels]).take(numbers[split.labels] >= 0)
            for split in (self.train, self.test)
        )
        return replace(self, train=train, test=test, classes=names)

    def with_validation(self, fraction: float) -> ShapeSet:
        """Holds out training shapes, the same on every run, in place of the test shapes."""
        order = torch.randperm(len(self.train.labels), generator=torch.Generator().manual_seed(0))
        held = max(1, round(fraction * len(order)))
        return replace(
            self, train=self.train.take(order[held:]), test=self.train.take(order[:held])
        )

    def checksum(self) -> str:
        """Of all that a run learns from or is scored on."""
        digest = hashlib.sha256(repr((self.classes, self.up)).encode())
        for tensor in *self.train, *self.test:
            if tensor is not None:
                digest.update(repr(tuple(tensor.shape)).encode())
                digest.update(tensor.cpu().contiguous().numpy().data)
        return digest.hexdigest()

    def per_class(self, scores: Tensor) -> dict[str, float]:
        """The mean of the test shapes' scores in each class that has any."""
        labels = self.test.labels
        return {
            self.classes[c]: scores[labels == c].mean().item() for c in labels.unique().tolist()
        }

    def parts_of_classes(self) -> list[list[int]]:
        """The part labels that occur in each class."""
        if self.train.parts is None or self.test.parts is None:
            raise ValueError(
                "the data has no part labels: `pid` in HDF5, or a .seg beside each file"
            )
        parts = torch.cat([self.train.parts, self.test.parts])
        labels = torch.cat([self.train.labels, self.test.labels])
        return [parts[labels == label].unique().tolist() for label in range(len(self.classes))]
