import numpy as np
import pytest
from PIL import ExifTags, Image

from litemux.errors import InputError
from litemux.media.pictures import read_pixels

ROWS, COLUMNS = np.mgrid[:48, :64]
COLOUR = np.dstack([ROWS * 5, COLUMNS * 4, (ROWS < 24) * (COLUMNS < 16) * 200]).astype(np.uint8)
GREY = COLOUR[..., 0]


@pytest.fixture
def reread(tmp_path):
    def reread(picture, name="picture.png", size=None, channels=3, **settings):
        picture.save(tmp_path / name, **settings)
        pixels, own_size = read_pixels(tmp_path / name, size, channels)
        assert pixels.dtype == np.uint8
        return pixels.astype(int), own_size

    return reread


# How a camera stores the upright picture under each EXIF orientation.
STORED = {
    1: COLOUR,
    2: COLOUR[:, ::-1],
    3: COLOUR[::-1, ::-1],
    4: COLOUR[::-1],
    5: COLOUR.swapaxes(0, 1),
    6: np.rot90(COLOUR),
    7: COLOUR[::-1, ::-1].swapaxes(0, 1),
    8: np.rot90(COLOUR, -1),
}


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tiff", "a.webp"])
@pytest.mark.parametrize("orientation", STORED)
def test_exif_rotation(reread, orientation, name):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    upright, _ = reread(Image.fromarray(COLOUR), size=(8, 6))
    pixels, own_size = reread(Image.fromarray(STORED[orientation]), name, (8, 6), exif=exif)
    assert own_size == (64, 48)
    assert np.abs(pixels - upright).mean() < 4


@pytest.mark.parametrize(
    ("picture", "name"),
    [
        (Image.fromarray(GREY), "grey.png"),
        (Image.fromarray(GREY).convert("LA"), "alpha.png"),
        (Image.fromarray(GREY).convert("P"), "palette.gif"),
        *((Image.fromarray(GREY.astype(np.uint16) * 257), f"deep.{kind}") for kind in ("png", "tiff", "pgm")),
    ],
)
def test_grey_pictures(reread, picture, name):
    np.testing.assert_array_equal(reread(picture, name)[0], np.dstack([GREY] * 3))
    np.testing.assert_array_equal(reread(picture, name, channels=1)[0], GREY[..., None])


@pytest.mark.parametrize(
    ("mode", "name", "mean_error"),
    [("RGBA", "a.png", 0), ("CMYK", "a.tiff", 0), ("CMYK", "a.jpg", 3), ("P", "a.png", 15)],
)
def test_colour_modes(reread, mode, name, mean_error):
    assert np.abs(reread(Image.fromarray(COLOUR).convert(mode), name)[0] - COLOUR).mean() <= mean_error


def test_what_is_transparent_is_white_unless_the_model_takes_alpha(reread):
    rgba = np.dstack([COLOUR, np.where(ROWS < 10, 0, 255)]).astype(np.uint8)
    np.testing.assert_array_equal(reread(Image.fromarray(rgba))[0], np.where(rgba[..., 3:], COLOUR, 255))
    np.testing.assert_array_equal(reread(Image.fromarray(rgba), channels=4)[0], rgba)
    assert reread(Image.new("P", (2, 2)), transparency=0)[0].min() == 255


def test_bad_pictures_are_refused(reread, tmp_path):
    with pytest.raises(InputError, match="floating-point"):
        reread(Image.new("F", (2, 2)), "float.tiff")
    (tmp_path / "text.jpg").write_text("not a picture")
    with pytest.raises(InputError, match="not a picture"):
        read_pixels(tmp_path / "text.jpg", None, 3)
