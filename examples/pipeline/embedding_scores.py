"""The embeddings paper's measurements, with scikit-learn. Each is seeded."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from sklearn.cluster import KMeans
from sklearn.manifold import TSNE
from sklearn.metrics import adjusted_mutual_info_score
from sklearn.svm import LinearSVC
from torch import Tensor

from riconv_ext import rotations
from riconv_ext.models import Autoencoder

from . import pictures
from .shapes import ShapeSet, Split
from .training import predict


class Embedded(NamedTuple):
    train: np.ndarray
    train_labels: np.ndarray
    test: np.ndarray
    test_labels: np.ndarray


def rotate_by_degrees(
    points: Tensor, up: rotations.Up, seed: int | None = None
) -> tuple[Tensor, Tensor]:
    """Turns each shape by a random whole number of degrees. Returns the rotations too."""
    generator = None if seed is None else torch.Generator(points.device).manual_seed(seed)
    degrees = torch.randint(360, (len(points),), generator=generator, device=points.device)
    matrices = rotations.about(up, degrees.deg2rad())
    return rotations.rotate(points, matrices), matrices


def unaligned(split: Split, up: rotations.Up, repeats: int = 1, seed: int = 0) -> Split:
    """Each shape `repeats` times, in rotations that are the same on every call."""
    points = rotate_by_degrees(split.points.repeat(repeats, 1, 1), up, seed)[0]
    return Split(points, split.labels.repeat(repeats))


def embed(model: Autoencoder, shapes: ShapeSet, aligned: bool, repeats: int = 1) -> Embedded:
    """`repeats` is how many rotated copies of each training shape there are."""
    train, test = shapes.train, shapes.test
    if not aligned:
        train, test = unaligned(train, shapes.up, repeats), unaligned(test, shapes.up, seed=1)
    arrays = [each for s in (train, test) for each in (predict(model.encode, s.points), s.labels)]
    return Embedded(*(array.cpu().numpy() for array in arrays))


def clustering(embedded: Embedded, clusters: int) -> tuple[float, float]:
    """AMI on the training and the test shapes, of K-means fitted on the training shapes."""
    means = KMeans(clusters, n_init=1000, random_state=0).fit(embedded.train)
    return (
        adjusted_mutual_info_score(embedded.train_labels, means.labels_),
        adjusted_mutual_info_score(embedded.test_labels, means.predict(embedded.test)),
    )


def svm_accuracy(embedded: Embedded) -> float:
    svm = LinearSVC(random_state=0).fit(embedded.train, embedded.train_labels)
    return 100 * float(svm.score(embedded.test, embedded.test_labels))


def invariance(model: Autoencoder, shapes: ShapeSet, picture: Path) -> float:
    """The AMI with which K-means finds ten test shapes again, each in twenty rotations."""
    chosen = shapes.test.points[shapes.test.varied(10)]
    copies = rotate_by_degrees(chosen.repeat_interleave(20, 0), shapes.up, seed=2)[0]
    embeddings, labels = predict(model.encode, copies).cpu().numpy(), np.arange(len(copies)) // 20
    found = KMeans(len(chosen), n_init=1000, random_state=0).fit_predict(embeddings)
    ami = float(adjusted_mutual_info_score(labels, found))
    positions = TSNE(perplexity=min(30, len(copies) - 1), random_state=0).fit_transform(embeddings)
    pictures.scatter(
        picture, positions, labels, f"t-SNE of {len(chosen)} shapes x 20 rotations, AMI {ami:.3f}"
    )
    return ami


def alignment(model: Autoencoder, shapes: ShapeSet, picture: Path) -> float:
    """The fraction of rotated test shapes that `align` poses within 15 degrees of their class.

    Half turns are allowed. It means something only if the data's classes are aligned to begin with.
    The picture is the paper's Figure 4: each input beside what is decoded from it.
    """
    points, labels, _ = shapes.test
    rotated, applied = rotate_by_degrees(points, shapes.up, seed=1)
    found = predict(lambda batch: model.align(batch)[1], rotated)
    first, second = (("xyz".index(shapes.up) + step) % 3 for step in (1, 2))
    left_over = rotations.rotate(applied.mT, found)[:, first]
    degrees = torch.atan2(left_over[:, second], left_over[:, first]).rad2deg()
    poses = torch.arange(180, device=degrees.device)
    near = ((degrees[:, None] - poses + 90) % 180 - 90).abs() <= 15
    agreeing = sum(near[labels == label].sum(0).max().item() for label in labels.unique())

    rows = []
    for label in labels.unique()[:4].tolist():
        inputs = rotated[labels == label][:4]
        rows.append(
            [
                pictures.Panel(cloud.cpu().numpy(), f"{shapes.classes[label]}, {kind}")
                for kind, clouds in (
                    ("input", inputs),
                    ("decoded", predict(model.canonical, inputs)),
                )
                for cloud in clouds
            ]
        )
    pictures.clouds(picture, rows, shapes.up)
    return agreeing / len(labels)
