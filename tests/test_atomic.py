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


def test_an_open_descriptor_is_appended_to_and_gets_nothing_from_a_failed_block(tmp_path):
    (log := tmp_path / "log").write_text("earlier ")
    with log.open("a") as stream:
        (link := tmp_path / "stdout").symlink_to(f"/dev/fd/{stream.fileno()}")
        with pytest.raises(ZeroDivisionError), replacing(link) as scratch:
            scratch.write_text(f"{scratch.write_text('part') / 0}")
        with replacing(link) as scratch:
            scratch.write_text("new")
    assert log.read_text() == "earlier new"
