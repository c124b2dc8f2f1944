import gzip
import hashlib
import struct
import tracemalloc
from unittest import mock

import numpy as np
import pytest
import torch

from monoreg.data.datasets import images
from monoreg.data.datasets.pairs import Pairs, factors_of, split_rows
from monoreg.data.datasets.scenes import Scenes
from monoreg.data.datasets.shapes3d import Shapes3D
from monoreg.errors import InputError
from monoreg.experiments.studies.vae_measures import floor_hue

pytestmark = pytest.mark.usefixtures("no_downloads")

PACKED = {"chunks": (64, 4, 4, 1), "compression": "gzip"}


@pytest.fixture(scope="module")
def scenes():
    return Scenes()


def test_scenes_keep_the_row_order_of_3d_shapes_and_show_their_floor_hue(scenes):
    rows = torch.tensor([48000, 4800, 480, 60, 15, 1])
    assert factors_of(scenes, rows).tolist() == torch.eye(6).tolist()
    rows = torch.randint(480000, (300,))
    drawn = scenes.images(rows)
    assert drawn.shape == (300, 3, 32, 32)
    assert drawn.min() >= 0 and drawn.max() <= 1
    assert (floor_hue(drawn) * 10).round().tolist() == (rows // 48000).tolist()


def test_every_scale_shape_and_orientation_can_be_told_apart(scenes):
    assert torch.pdist(scenes.images(torch.arange(480)).flatten(1)).min() > 0.1


def test_pairs_differ_in_the_named_factor_and_avoid_held_out_images(scenes):
    train, validation, test = split_rows(scenes)
    assert torch.cat([train, validation, test]).sort().values.equal(torch.arange(480000))
    pairs = Pairs(scenes, train, 3000)
    assert torch.isin(torch.cat([pairs.first, pairs.second]), train).all()
    x1, x2, factor, direction = pairs[torch.arange(len(pairs))]
    change = factors_of(scenes, pairs.first) - factors_of(scenes, pairs.second)
    assert change.sign().equal(torch.nn.functional.one_hot(factor) * direction[:, None])
    assert factor.bincount().min() > 400
    assert x1.equal(scenes.images(pairs.first)) and x2.equal(scenes.images(pairs.second))
    with pytest.raises(InputError, match="differ in just one factor"):
        Pairs(scenes, torch.tensor([0, 479999]), 5)


@pytest.mark.parametrize("storage", [{}, PACKED])
def test_3d_shapes_gives_the_rows_asked_for(write_shapes, tmp_path, storage):
    path, pixels = write_shapes(**storage)
    rows = torch.tensor([319, 0, 7, 7, 200])
    for _ in range(2):  # The second time finds the unpacked copy.
        shapes = Shapes3D(path, tmp_path / "cache")
        assert (shapes.levels, shapes.size) == ((10, 2, 2, 2, 2, 2), 16)
        read = (shapes.images(rows) * 255).round().permute(0, 2, 3, 1)
        np.testing.assert_array_equal(read, pixels[rows])
    assert len(list(tmp_path.glob("cache/*"))) == bool(storage)


def test_3d_shapes_is_not_held_in_memory(write_shapes, tmp_path):
    path, pixels = write_shapes(size=32, levels=(10, 10, 4, 4, 2, 2), chunks=(64, 32, 32, 3))
    tracemalloc.start()
    Shapes3D(path, tmp_path).images(torch.arange(0, 6400, 100))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < pixels.nbytes / 4


def test_3d_shapes_refuses_shuffled_labels_and_a_truncated_file(write_shapes):
    path, _ = write_shapes(order=slice(None, None, -1))
    with pytest.raises(InputError, match="last factor varying fastest"):
        Shapes3D(path)
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(InputError, match="whole HDF5 file"):
        Shapes3D(path)


def test_mnist_is_read_from_checked_idx_files(tmp_path, monkeypatch):
    pixels = np.arange(20 * 6, dtype=np.uint8).reshape(20, 2, 3)
    contents = [
        struct.pack(">4I", 2051, 20, 2, 3) + pixels.tobytes(),
        struct.pack(">2I", 2049, 20) + bytes(range(20)),
    ] * 2
    (tmp_path / "mnist").mkdir()
    for name, content in zip(images._IDX_FILES, contents, strict=True):
        (tmp_path / "mnist" / f"{name}-ubyte.gz").write_bytes(gzip.compress(content))
    with pytest.raises(InputError, match="wrong checksum"):
        images.mnist_or_digits()
    checksums = [hashlib.sha256(content).hexdigest() for content in contents]
    monkeypatch.setattr(images, "_MNIST_SHA256", checksums)
    data = images.mnist()
    assert sorted([*data.train.labels, *data.validation.labels]) == list(range(20))
    for part in (data.train, data.validation, data.test):
        np.testing.assert_array_equal(part.pixels[:, 0], pixels[part.labels])


def test_digits_stand_in_only_when_the_download_fails(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="is missing"):
        images.mnist_or_digits()
    monkeypatch.delenv("MONOREG_DATA")
    monkeypatch.setattr("pooch.os_cache", lambda _: tmp_path)
    monkeypatch.setattr("pooch.retrieve", mock.Mock(side_effect=OSError("no network")))
    with pytest.warns(UserWarning, match="digits in place of MNIST"):
        data = images.mnist_or_digits()
    assert "digits" in data.name
    assert len(data.train) + len(data.validation) + len(data.test) == 1797


def test_cifar_is_read_from_its_binary_archive(cifar_archive):
    path, records = cifar_archive
    data = images.cifar10(other=images.digits)
    assert (len(data.train), len(data.validation), data.classes) == (18, 2, 10)
    np.testing.assert_array_equal(data.test.pixels.flatten(1), records[5, :, 1:])
    np.testing.assert_array_equal(data.test.labels, records[5, :, 0])
    assert data.other[1].pixels.shape[1:] == (3, 32, 32)
    with pytest.warns(UserWarning, match="not tried on another data set"):
        assert images.cifar10(other=images.mnist).fingerprint() != data.fingerprint()
    path.write_bytes(path.read_bytes()[:9000])
    with pytest.raises(InputError, match="whole archive"):
        images.cifar10()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x_train": np.zeros((4, 8, 8))}, "must be uint8"),
        ({"y_test": np.arange(3)}, "for each of 4 images"),
        ({"y_test": np.arange(4) - 1}, "from 0"),
        ({"x_test": np.zeros((4, 9, 9), np.uint8)}, "same shape"),
        ({"y_test": np.array([{}] * 4)}, "Cannot read"),
    ],
)
def test_arrays_of_the_wrong_kind_are_named(tmp_path, change, message):
    x, y = np.zeros((4, 8, 8), np.uint8), np.arange(4)
    np.savez(tmp_path / "a.npz", **{"x_train": x, "y_train": y, "x_test": x, "y_test": y} | change)
    with pytest.raises(InputError, match=message):
        images.from_npz(tmp_path / "a.npz")
