import pickle
from collections import OrderedDict
from pathlib import Path

import numpy as np
import pytest

from ermas.models.published import read_published
from ermas_envs.errors import InputError

KERNEL = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "agent.tf.weights.global-step-1"


def pickled(arrays, policy="a", protocol=3):
    named = OrderedDict((f"{policy}/{name}", array) for name, array in arrays.items())
    return pickle.dumps({policy: named}, protocol)


@pytest.mark.parametrize("protocol", [3, 4, 5])
@pytest.mark.parametrize(
    "saved", [KERNEL, np.asfortranarray(KERNEL), KERNEL.astype(">f4"), KERNEL.astype(np.float64)]
)
def test_arrays_come_back_as_float32_under_their_layer_names(path, saved, protocol):
    path.write_bytes(pickled({"logits/kernel": saved, "logits/bias": saved[0]}, "p", protocol))
    weights = read_published(path)
    assert list(weights) == ["logits/kernel", "logits/bias"]
    np.testing.assert_array_equal(weights["logits/kernel"], KERNEL, strict=True)
    assert weights["logits/kernel"].flags.writeable


def test_files_from_numpy_1_load(path):
    data = pickled({"values/kernel": KERNEL}).replace(b"numpy._core.", b"numpy.core.")
    assert b"numpy.core.multiarray" in data
    path.write_bytes(data)
    np.testing.assert_array_equal(read_published(path)["values/kernel"], KERNEL)


def test_any_other_global_is_refused_without_being_run(path):
    marker = path.with_name("marker")

    class Touches:
        def __reduce__(self):
            return Path.touch, (marker,)

    path.write_bytes(pickled({"logits/kernel": Touches()}, protocol=4))
    with pytest.raises(InputError, match=r"pathlib.*touch.*not run"):
        read_published(path)
    assert not marker.exists()


def test_a_file_cut_short_anywhere_is_refused(path):
    data = pickled({"logits/kernel": KERNEL})
    for length in range(len(data)):
        path.write_bytes(data[:length])
        with pytest.raises(InputError, match=path.name):
            read_published(path)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"version https://git-lfs.github.com/spec/v1\n", "not a published weight file"),
        (pickle.dumps([1, 2]), "exactly one policy"),
        (pickle.dumps({"a": {}, "p": {}}), "exactly one policy"),
        (pickled({"logits/bias": [1.0]}), "not a named array"),
        (pickled({"logits/bias": np.array([None])}), "not of floats"),
        (pickled({"logits/bias": np.array([np.nan])}), "not finite"),
        (pickled({"logits/bias": np.array([1e300])}), "not finite"),
    ],
    ids=["text", "list", "two policies", "no array", "objects", "nan", "beyond float32"],
)
def test_odd_files_are_refused_with_the_cause(path, data, message):
    path.write_bytes(data)
    with pytest.raises(InputError, match=message):
        read_published(path)


def test_a_missing_file_or_a_folder_is_refused(path):
    for wrong in (path, path.parent):
        with pytest.raises(InputError, match="cannot read"):
            read_published(wrong)


@pytest.mark.parametrize(
    ("policy", "older"),
    [
        ("a", "embedding conv2d conv2d_1 embedding_1 conv2d_2 conv2d_3"),
        ("p", "embedding_2 conv2d_4 conv2d_5 embedding_3 conv2d_6 conv2d_7"),
    ],
)
def test_older_layer_names_load_only_with_remap(path, policy, older):
    layers = [*older.split(), "dense1_pol"]
    path.write_bytes(pickled({f"{name}/x": KERNEL + k for k, name in enumerate(layers)}, policy))
    with pytest.raises(InputError, match=r"general\.remap"):
        read_published(path)
    assert {name: array[0, 0] for name, array in read_published(path, remap=True).items()} == {
        "embedding_pol/x": 0,
        "conv2D_1_pol/x": 1,
        "conv2D_2_pol/x": 2,
        "embedding_val/x": 3,
        "conv2D_1_val/x": 4,
        "conv2D_2_val/x": 5,
        "dense1_pol/x": 6,
    }


def test_a_layer_under_both_its_names_is_refused(path):
    path.write_bytes(pickled({"conv2d/kernel": KERNEL, "conv2D_1_pol/kernel": KERNEL}))
    with pytest.raises(InputError, match="same place"):
        read_published(path, remap=True)
