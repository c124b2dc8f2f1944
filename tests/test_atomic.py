import os
import stat

import pytest

from monoreg.atomic import replacing


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444])
def test_a_link_and_the_mode_of_its_file_are_kept(tmp_path, mode):
    real, link = tmp_path / "real", tmp_path / "link.csv"
    real.write_text("old")
    real.chmod(mode)
    link.symlink_to(real)
    with replacing(link) as scratch:
        scratch.write_text("new")
        assert stat.S_IMODE(scratch.stat().st_mode) == 0o600
    assert link.is_symlink()
    assert (real.read_text(), stat.S_IMODE(real.stat().st_mode)) == ("new", mode)


def test_a_pipe_is_written_to(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        with replacing(pipe) as scratch:
            scratch.write_text("new")
        assert (reader.read(), pipe.is_fifo()) == ("new", True)
