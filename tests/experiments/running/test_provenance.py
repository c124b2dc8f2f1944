import importlib
import subprocess

import pytest

from monoreg.experiments.running.provenance import code_digests, git_state, named_code

SOURCES = {
    "own_pack/__init__.py": "",
    "own_pack/net.py": "import torch, tqdm\nfrom .blocks import deep\ndef f():\n  import own_util",
    "own_pack/blocks/deep.py": "WIDTH = 1",
    "own_pack/unused.py": "WIDTH = 1",
    "own_util.py": "WIDTH = 1",
}


@pytest.fixture
def project(tmp_path, monkeypatch):
    for name, source in SOURCES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("name", "addition", "counts"),
    [
        ("own_pack/net.py", "\nWIDTH = 2", True),
        ("own_pack/blocks/deep.py", "\nWIDTH = 2", True),
        ("own_util.py", "\nWIDTH = 2", True),
        ("own_pack/net.py", "\n\n# a comment", False),
        ("own_pack/unused.py", "\nWIDTH = 2", False),
    ],
)
def test_the_digests_follow_the_code_that_a_config_reaches(project, name, addition, counts):
    config = {"penalty": {"_target_": "monoreg.X", "parts": [{"_target_": "own_pack.net.f"}]}}
    before = code_digests(named_code(config))
    (project / name).write_text(SOURCES[name] + addition)
    importlib.invalidate_caches()
    assert (code_digests(named_code(config)) != before) == counts
    assert "tqdm" not in before


def test_an_installed_package_counts_where_it_is_named():
    assert list(code_digests(["tqdm.std.tqdm", "torch.optim.SGD", "monoreg.Sampler"])) == ["tqdm"]


def test_the_commit_is_that_of_the_users_code(project):
    def git(*words):
        identity = "-c", "user.name=a", "-c", "user.email=a@example.org"
        return subprocess.check_output(["git", *identity, *words], cwd=project, text=True).strip()

    git("init", "-q")
    git("add", ".")
    git("commit", "-qm", "first", "--no-gpg-sign")
    assert git_state(["own_util"]) == {"commit": git("rev-parse", "HEAD"), "modified": False}
    (project / "own_util.py").write_text("WIDTH = 2")
    assert git_state(["own_util"])["modified"]
