"""Fixtures that write small files in the layouts of the image sets."""

import io
import itertools
import tarfile

import numpy as np
import pytest


@pytest.fixture
def write_shapes(tmp_path):
    """Writes a small file with the layout of 3dshapes.h5, and returns its path and images."""
    h5py = pytest.importorskip("h5py")

    def write(size=16, levels=(10, 2, 2, 2, 2, 2), order=slice(None), **storage):
        labels = np.array(list(itertools.product(*(np.linspace(0, 0.9, n) for n in levels))))
        shape = (len(labels), size, size, 3)
        images = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
        path = tmp_path / "3dshapes.h5"
        with h5py.File(path, "w") as file:
            file.create_dataset("images", data=images, **storage)
            file["labels"] = labels[order]
        return path, images

    return write


@pytest.fixture
def cifar_archive(tmp_path):
    """A small archive laid out as cifar-10-binary.tar.gz, and its records by batch."""
    records = np.random.default_rng(0).integers(256, size=(6, 4, 3073), dtype=np.uint8)
    records[..., 0] = np.arange(24).reshape(6, 4) % 10
    names = [*(f"data_batch_{number}.bin" for number in range(1, 6)), "test_batch.bin"]
    path = tmp_path / "cifar10" / "cifar-10-binary.tar.gz"
    path.parent.mkdir()
    with tarfile.open(path, "w:gz") as archive:
        for name, batch in reversed(list(zip(names, records, strict=True))):
            member = tarfile.TarInfo(f"cifar-10-batches-bin/{name}")
            member.size = batch.nbytes
            archive.addfile(member, io.BytesIO(batch.tobytes()))
    return path, records


@pytest.fixture
def no_downloads(tmp_path, monkeypatch):
    monkeypatch.setenv("MONOREG_DATA", str(tmp_path))
