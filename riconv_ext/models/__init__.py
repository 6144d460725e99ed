"""The two papers' networks. Each keeps its constructor's arguments in `settings`."""

from .autoencoder import Autoencoder
from .classifier import Classifier
from .pointnet import PointNet
from .segmenter import Segmenter

__all__ = ["Autoencoder", "Classifier", "PointNet", "Segmenter"]
