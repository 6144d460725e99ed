"""`--init`: starting from a trained model."""

from collections.abc import Callable
from typing import Any

from torch import nn

import riconv_ext as rx


def load_initial(source: str, *kinds: type[nn.Module]) -> nn.Module:
    """A checkpoint's model, or for "pretrained" the one in the package."""
    shipped = source == "pretrained"
    model = rx.models.Classifier.pretrained() if shipped else rx.load_checkpoint(source)[0]
    if not isinstance(model, kinds):
        raise ValueError(f"--init holds a {type(model).__name__}; this needs a {kinds[0].__name__}")
    return model


def with_new_outputs(trained: Any, outputs: object) -> Callable[[], nn.Module]:
    """Builds its like with another first argument, and with all its weights but the last layer."""
    settings = dict(trained.settings)
    del settings[next(iter(settings))]

    def build() -> nn.Module:
        model = type(trained)(outputs, **settings)
        kept = {key: value for key, value in trained.state_dict().items() if "scores." not in key}
        model.load_state_dict(kept, strict=False)
        return model

    return build
