"""Images as a sequence holds them: rows of features that take the place of some of its tokens."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np


@dataclass(frozen=True, eq=False)
class EncodedImage:
    digest: bytes
    features: np.ndarray
    """[depth, token, width]. Depth 0 is the input embedding. Any others are added after the first layers."""
    rope: np.ndarray | None = None
    """[axis, token]: each token's position in time, height and width, for models with M-RoPE."""
    is_seen_whole: bool = False
    """Whether attention inside the image is bidirectional, so that one step must feed all its tokens."""


@dataclass(frozen=True, eq=False)
class PlacedImage:
    image: EncodedImage
    positions: np.ndarray

    @cached_property
    def blocks(self) -> list[range]:
        """The runs of tokens that must be fed together."""
        runs = np.split(self.positions, np.flatnonzero(np.diff(self.positions) > 1) + 1)
        return [range(run[0], run[-1] + 1) for run in runs] if self.image.is_seen_whole else []

    @cached_property
    def rope_shift(self) -> int:
        """The offset of all later RoPE positions.

        An image's grid spans fewer positions than it has tokens.
        """
        return 0 if self.image.rope is None else int(self.image.rope.max()) + 1 - len(self.positions)


def placed(images: Iterable[EncodedImage], tokens: list[int], placeholder: int) -> tuple[PlacedImage, ...]:
    """Gives each image, in order, its share of the prompt's placeholder tokens."""
    free, placed_images = np.flatnonzero(np.array(tokens) == placeholder), []
    for image in images:
        positions_of_image, free = np.split(free, [image.features.shape[1]])
        placed_images.append(PlacedImage(image, positions_of_image))
    if len(free) or any(len(each.positions) != each.image.features.shape[1] for each in placed_images):
        raise ValueError("The prompt's placeholders do not match its images.")
    return tuple(placed_images)
