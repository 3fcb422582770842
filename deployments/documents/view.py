"""From a PDF page's own coordinates to the upright page, and to the frame in which text is level."""

import math

import numpy as np
import pypdfium2

from deployments.documents.layout.words import Box


class View:
    """A page's coordinate frames.

    A direction is the angle of text in the page's own frame, in degrees anticlockwise.
    """

    def __init__(self, page: pypdfium2.PdfPage) -> None:
        self.upright_direction: int = page.get_rotation()
        self._visible = turned(np.array([page.get_bbox()]), self.upright_direction)[0]

    def all_shares(self, boxes: np.ndarray) -> np.ndarray:
        """Converts rows of left, bottom, right and top in points to shares of the upright page."""
        corner, size = self._visible[:2], self._visible[2:] - self._visible[:2]
        shares: np.ndarray = (turned(boxes, self.upright_direction) - np.tile(corner, 2)) / np.tile(size, 2)
        return shares.clip(0, 1)

    def shares(self, box: Box) -> Box:
        left, top, right, bottom = self.all_shares(np.array([box]))[0].tolist()
        return left, top, right, bottom

    def rules(self, rules: list[Box], direction: int) -> list[Box]:
        return list(map(tuple, turned(np.array(rules).reshape(-1, 4), direction).tolist()))


def turned(boxes: np.ndarray, direction: float) -> np.ndarray:
    """Each box's left, top, right and bottom in the frame where `direction` runs right and y grows down."""
    cos, sin = math.cos(math.radians(direction)), math.sin(math.radians(direction))
    xs, ys = boxes[:, [0, 0, 2, 2]], boxes[:, [1, 3, 1, 3]]
    along, down = xs * cos + ys * sin, xs * sin - ys * cos
    return np.stack([along.min(1), down.min(1), along.max(1), down.max(1)], axis=1)
