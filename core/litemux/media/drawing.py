"""Draw an answer on its picture."""

import colorsys

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from litemux.media.answers import Answer

_GOLDEN_RATIO = 0.618  # as a step in hue, it keeps neighbouring classes far apart
_MASK_OPACITY = 128
_COLOURS = np.array(
    [colorsys.hsv_to_rgb(index * _GOLDEN_RATIO % 1, 0.75, 255) for index in range(256)], np.uint8
)


def draw(picture: Image.Image, answer: Answer) -> None:
    """Tint the mask's classes but 0, frame the boxes, and caption them, or else the picture's corner."""
    if answer.mask is not None:
        tint = np.dstack(
            [_COLOURS[answer.mask.astype(np.uint8)], (answer.mask != 0) * np.uint8(_MASK_OPACITY)]
        )
        overlay = Image.fromarray(tint).resize(picture.size, Image.Resampling.NEAREST)
        picture.paste(overlay, mask=overlay)
    pen = ImageDraw.Draw(picture)
    text_height = max(12, max(picture.size) // 50)
    font = ImageFont.load_default(text_height)
    for row, finding in reversed(list(enumerate(answer.findings))):
        colour = tuple(_COLOURS[finding.index % len(_COLOURS)].tolist())
        corner = (0, row * text_height * 1.25)
        if finding.box:
            box = np.sort(np.reshape(finding.box, (2, 2)), axis=0) * picture.size
            pen.rectangle(box.ravel().tolist(), outline=colour, width=text_height // 6)
            corner = tuple(box[0].tolist())
        caption = f"{finding.title} {finding.score:.2f}"
        pen.rectangle(pen.textbbox(corner, caption, font), fill=colour)
        pen.text(corner, caption, "black", font)
