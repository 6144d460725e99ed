"""The two papers' networks and a better classifier. Each keeps its arguments in `settings`."""

from .autoencoder import Autoencoder
from .classifier import Classifier
from .pointnet import PointNet
from .segmenter import Segmenter
from .six_ways_up import SixWaysUp

__all__ = ["Autoencoder", "Classifier", "PointNet", "Segmenter", "SixWaysUp"]
