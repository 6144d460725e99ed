"""The two papers' networks, and two of our own. Each keeps its arguments in `settings`."""

from .autoencoder import Autoencoder
from .classifier import Classifier
from .descriptor import Descriptor
from .pointnet import PointNet
from .segmenter import Segmenter
from .six_ways_up import SixWaysUp

__all__ = ["Autoencoder", "Classifier", "Descriptor", "PointNet", "Segmenter", "SixWaysUp"]
