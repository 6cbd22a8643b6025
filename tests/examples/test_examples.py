import json
import runpy
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageSequence

import litemux
from litemux import demo

EXAMPLES = Path(__file__).parents[2] / "examples"


def run_example(name, *arguments):
    done = subprocess.run([sys.executable, EXAMPLES / name, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_selfie_stream_blurs_all_but_the_person(mediapipe_models, test_data, tmp_path):
    portrait = Image.open(test_data / "inputs/grace_hopper.bmp").convert("RGB")
    frames = [portrait.rotate(angle).resize((256, 300)) for angle in (0, 3, 6)]
    frames[0].save(tmp_path / "clip.png", save_all=True, append_images=frames[1:])
    model = mediapipe_models / "selfie_segmentation.tflite"
    assert "3 frames" in run_example("selfie_stream.py", model, tmp_path / "clip.png", tmp_path / "out.png")
    for frame, blurred in zip(frames, ImageSequence.Iterator(Image.open(tmp_path / "out.png")), strict=True):
        change = np.abs(np.asarray(frame, int) - np.asarray(blurred))
        face, flag = change[80:130, 110:150], change[20:120, 5:50]
        assert face.mean() < 1 < 10 < flag.mean()


def test_a_live_selfie_stream_ends_on_the_newest_frame(mediapipe_models):
    blur_background = runpy.run_path(str(EXAMPLES / "selfie_stream.py"))["blur_background"]
    frames = (Image.new("RGB", (64, 64), (shade, 0, 0)) for shade in range(40))
    with litemux.load(mediapipe_models / "selfie_segmentation.tflite", "xnnpack") as model:
        shades = [frame.getpixel((0, 0))[0] for frame in blur_background(model, frames, live=True)]
    assert shades == sorted(set(shades))
    assert shades[-1] == 39


def test_chain_on_gpu_reads_the_digit():
    assert run_example("chain_on_gpu.py").startswith(f"digit {demo.DIGIT} with score")


def test_web_service_gives_each_request_its_own_answer():
    service_class = runpy.run_path(str(EXAMPLES / "web_service.py"))["Service"]
    pictures = [np.roll(np.load(demo.PICTURE).squeeze(), shift, axis=0) for shift in range(32)]

    def post(body):
        connection = HTTPConnection(*service.server_address)
        connection.request("POST", "/", body)
        with connection.getresponse() as response:
            return response.status, json.load(response)

    def post_picture(pixels):
        Image.fromarray(pixels).save(body := BytesIO(), "png")
        return post(body.getvalue())[1]["score"]

    with litemux.load(demo.MODEL, "xnnpack") as model, service_class(model, 0) as service:
        threading.Thread(target=service.serve_forever, args=[0.01]).start()
        try:
            with ThreadPoolExecutor(8) as clients:
                scores = list(clients.map(post_picture, pictures))
            assert post(b"no picture")[0] == 400
        finally:
            service.shutdown()
        assert scores == pytest.approx([model.run(pixels[..., None] / 255)[0].max() for pixels in pictures])
