"""`spec-transformer init` on a project of the usual untidiness."""

from command import ATTENTION, run

from spec_transformer.data.config import read_config

MUST_NOT_RUN = "import pathlib, torch\npathlib.Path('ran').touch()\n"
FILES = {
    "pyproject.toml": "# ours\n[project]\nname = 'net'\n",
    "src/net/__init__.py": "",
    "src/net/ops.py": ATTENTION,
    "src/net/broken.py": ATTENTION + "def unfinished(:\n",
    "train.py": MUST_NOT_RUN + "from net.ops import attention\n",
    "tests/helpers.py": MUST_NOT_RUN + ATTENTION,
    "env/pyvenv.cfg": "",
    "env/library.py": MUST_NOT_RUN + ATTENTION,
}


def test_init_lists_the_code_once_and_runs_nothing_else(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    done = run(tmp_path, "init")
    written = (tmp_path / "pyproject.toml").read_text()
    assert done.returncode == 0
    assert "Skipped src/net/broken.py" in done.stdout
    assert written.startswith(FILES["pyproject.toml"])
    assert [target.name for target in read_config(tmp_path / "pyproject.toml").targets] == ["src/net/ops.py:attention"]
    assert not (tmp_path / "ran").exists()
    assert "already lists" in run(tmp_path, "init").stdout
    assert (tmp_path / "pyproject.toml").read_text() == written
