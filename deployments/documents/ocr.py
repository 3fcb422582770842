"""Reads a picture's words with RapidOCR, whose package holds its models."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from statistics import median
from typing import Any, NamedTuple

import numpy as np
import onnxruntime  # noqa: F401  RapidOCR would miss it only at the first page
from PIL import Image
from rapidocr import RapidOCR

from deployments.documents.layout.page import laid_out
from deployments.documents.layout.words import Sheet, Word
from deployments.documents.pages import Page
from deployments.documents.scans import MAX_PIXELS

_SETTINGS = {
    "Global.log_level": "critical",
    "Global.use_preprocess_img": False,
    "Det.limit_type": "max",
    "Det.limit_side_len": 8192,
    "Det.max_candidates": 10_000,
    "EngineConfig.onnxruntime.intra_op_num_threads": 1,
    "EngineConfig.onnxruntime.inter_op_num_threads": 1,
}
# In pixels. Smaller pictures are enlarged, since the detector misses their small print.
_SHORTEST_SIDE = 736
_MIN_SCORE = 0.5
_SURE_SCORE = 0.95
_LINES_THAT_VOTE = 4
# Measured in heights of a line's box, which has a margin around its text.
_SHORTEST_LINE = 2
_HALF_CHARACTER = 0.22
_TEXT_HEIGHT = 0.8


class _Reading(NamedTuple):
    corners: np.ndarray
    """The corners of the line's box, clockwise from the top left of its text."""
    score: float
    words: list[tuple[str, float, float]]
    """Each word with its start and end, as shares of the box's length."""


def recognised(picture: Image.Image) -> Page:
    """Reads a picture that may be sideways, upside down or skewed. Boxes refer to the picture as given."""
    scale = min(_SHORTEST_SIDE / min(picture.size), math.sqrt(MAX_PIXELS / math.prod(picture.size)))
    if scale > 1:
        picture = picture.resize((round(picture.width * scale), round(picture.height * scale)))
    found = _engine()(picture, use_det=True, use_cls=False, use_rec=False)
    if found.boxes is None:
        return Page("")
    boxes = list(found.boxes.astype(float))
    angle = _text_angle(picture, boxes)
    by_turn: defaultdict[int, list[_Reading]] = defaultdict(list)
    for box in boxes:
        length, height = _size(_corners(box, angle))
        turns = (0, 1, 3) if height > _SHORTEST_LINE * length else (0,)
        readings = {turn: _read(picture, _corners(box, angle + turn * math.pi / 2)) for turn in turns}
        # A lone digit is also taller than it is long, so a rotated reading needs three characters.
        turn = max(turns, key=lambda each: readings[each].score * (not each or _length(readings[each]) > 2))
        if readings[turn].score >= _MIN_SCORE:
            by_turn[turn].append(readings[turn])
    return laid_out(
        Sheet(list(_words(lines, angle + turn * math.pi / 2, picture.size)), [])
        for turn, lines in sorted(by_turn.items())
    )


@cache
def _engine() -> Any:
    return RapidOCR(params=_SETTINGS)


def _text_angle(picture: Image.Image, boxes: list[np.ndarray]) -> float:
    """The text's angle in radians, clockwise.

    Long boxes give the slope, and reading a few tells which way is up.
    """
    lines = [box for box in boxes if max(_size(box)) >= _SHORTEST_LINE * min(_size(box))]
    if not lines:
        return 0
    sides = [max(box[1] - box[0], box[3] - box[0], key=np.linalg.norm) for box in lines]
    # Squaring as a complex number makes opposite directions equal, and gives long sides more weight.
    slopes = np.array([complex(*side) ** 2 for side in sides])
    roughly = slopes.sum()
    angle = float(np.angle(slopes[(slopes * roughly.conjugate()).real >= 0].sum())) / 2
    voters = [lines[index] for index in np.argsort(-np.abs(slopes))[:_LINES_THAT_VOTE]]

    def score(angle: float) -> float:
        return float(np.mean([_read(picture, _corners(box, angle)).score for box in voters]))

    as_it_lies = score(angle)
    return angle if as_it_lies >= _SURE_SCORE or as_it_lies >= score(angle + math.pi) else angle + math.pi


def _levelled(points: np.ndarray, angle: float) -> np.ndarray:
    cos, sin = math.cos(angle), math.sin(angle)
    return np.asarray(points @ np.array([[cos, -sin], [sin, cos]]))


def _corners(box: np.ndarray, angle: float) -> np.ndarray:
    top_edges = _levelled(np.roll(box, -1, axis=0) - box, angle)
    return np.roll(box, -int((top_edges[:, 0] / np.hypot(*top_edges.T).clip(1)).argmax()), axis=0)


def _size(corners: np.ndarray) -> tuple[float, float]:
    return max(math.dist(corners[0], corners[1]), 1), max(math.dist(corners[0], corners[3]), 1)


def _length(reading: _Reading) -> int:
    return sum(len(text) for text, _, _ in reading.words)


def _read(picture: Image.Image, corners: np.ndarray) -> _Reading:
    length, height = _size(corners)
    source = corners[[0, 3, 2, 1]].ravel().tolist()
    line = picture.transform(
        (round(length), round(height)), Image.Transform.QUAD, source, Image.Resampling.BICUBIC
    )
    result = _engine()(line, use_det=False, use_cls=False, use_rec=True, return_word_box=True)
    text, places = result.txts[0], result.word_results[0]
    # The recogniser reports the step along the line at which it met each character, except spaces.
    middles = [(step + 0.5) / places.line_txt_len for steps in places.word_cols for step in steps]
    margin, words, count = _HALF_CHARACTER * height / length, [], 0
    for word in re.findall(r"\S+", text):
        start, end = middles[count] - margin, middles[count + len(word) - 1] + margin
        words.append((word, max(start, 0), min(end, 1)))
        count += len(word)
    return _Reading(corners, result.scores[0] if words else 0, words)


def _words(lines: list[_Reading], angle: float, page_size: tuple[int, int]) -> Iterator[Word]:
    usual_height = median(_size(line.corners)[1] for line in lines)
    for corners, _, words in lines:
        # Use the usual height: a box varies with its letters, which would distort the gaps between lines.
        height = _size(corners)[1]
        height = _TEXT_HEIGHT * (usual_height if 0.6 < height / usual_height < 1.4 else height)
        middle = float(_levelled(corners, angle)[:, 1].mean())
        starts, ends = corners[[0, 3]], corners[[1, 2]]
        for text, start, end in words:
            outline = np.vstack([starts + start * (ends - starts), starts + end * (ends - starts)])
            left, right = _levelled(outline, angle)[:, 0].reshape(2, 2).mean(1).tolist()
            shares = (outline / page_size).clip(0, 1)
            box = *shares.min(0).tolist(), *shares.max(0).tolist()
            yield Word(text, left, middle - height / 2, right, middle + height / 2, box)
