import pytest

from litemux.errors import InputError
from litemux.media.labels import read_labels

NAMES = {0: "cat", 1: "hot dog, frank", 2: "crème"}


@pytest.fixture
def read(tmp_path):
    def read(content, classes=None):
        (tmp_path / "labels.txt").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_labels(tmp_path / "labels.txt", classes)

    return read


@pytest.mark.parametrize("classes", [3, None])
@pytest.mark.parametrize(
    "text",
    [
        "cat\nhot dog, frank\ncrème",
        "\ufeffcat\r\nhot dog, frank\r\ncrème\r\n\r\n",
        "cat \r hot dog, frank\rcrème\r",
        "\ufeff0 cat\r\n1  hot dog, frank\r\n\r\n2\tcrème\r\n",
        "2: crème\n0:cat\n1: hot dog, frank\n",
        '0,cat\n1,"hot dog, frank"\n2,crème\n',
        '"0";"cat";\n"1";"hot dog, frank";\n"2";"crème";\n',
    ],
)
def test_every_form_gives_the_same_labels(read, text, classes):
    assert read(text, classes) == NAMES


def test_indices_may_have_gaps(read):
    assert read("0 cat\n7 dog\n", 10) == {0: "cat", 7: "dog"}


def test_numbers_that_are_no_indices_stay_in_the_names(read):
    assert read("20 km/h\n50 km/h\n", 2) == {0: "20 km/h", 1: "50 km/h"}
    assert read("1\n0\n", 2) == {0: "1", 1: "0"}


def test_the_class_count_settles_what_a_blank_line_means(read):
    assert read("\ncat\n\ndog\n", 2) == {0: "cat", 1: "dog"}
    assert read("\ncat\ndog\n", 3) == {1: "cat", 2: "dog"}


@pytest.mark.parametrize(
    ("content", "classes", "message"),
    [
        ("cat\n\ndog\n", None, "line 2 is blank"),
        ("cat\ndog\n", 3, "2 labels but the model has 3 classes"),
        ("id,name\n0,cat\n1,dog\n", None, "line 1 has no class index"),
        ("\n\n", None, "no labels"),
        ("cat\ndog\n".encode("utf-16"), 2, "not UTF-8"),
    ],
)
def test_an_ambiguous_file_is_refused_with_the_cause(read, content, classes, message):
    with pytest.raises(InputError, match=message):
        read(content, classes)
