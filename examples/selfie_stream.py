"""Blur the background of an animated picture (GIF, WebP, APNG) with MediaPipe's selfie segmentation.

python examples/selfie_stream.py selfie_segmentation.tflite clip.gif blurred.webp
"""

import argparse

import numpy as np
from PIL import Image, ImageFilter, ImageSequence

import litemux


def blur_background(model, frames, live=False):
    """Yield each frame with its background blurred. With `live`, frames that fall behind are dropped."""
    _, height, width, _ = model.inputs[0].shape
    waiting = {}

    def inputs():
        for index, frame in enumerate(frames):
            waiting[index] = frame
            yield np.asarray(frame.resize((width, height), Image.Resampling.BILINEAR), np.float32) / 255

    oldest = 0
    for outputs in model.map(inputs(), latest=live):
        *_dropped, frame = (waiting.pop(index) for index in range(oldest, outputs.index + 1))
        oldest = outputs.index + 1
        person = Image.fromarray(np.uint8(outputs[0].squeeze() * 255)).resize(frame.size)
        yield Image.composite(frame, frame.filter(ImageFilter.GaussianBlur(frame.width / 40)), person)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("model", "clip", "result"):
        parser.add_argument(name)
    arguments = parser.parse_args()
    with litemux.load(arguments.model) as model, Image.open(arguments.clip) as clip:
        frames = (frame.convert("RGB") for frame in ImageSequence.Iterator(clip))
        first, *rest = blur_background(model, frames)
        first.save(
            arguments.result, save_all=True, append_images=rest, duration=clip.info.get("duration", 40)
        )
        print(f"{1 + len(rest)} frames on {model.report.backend}")


if __name__ == "__main__":
    main()
