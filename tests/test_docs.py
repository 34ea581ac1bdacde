"""The examples of the README and of docs/ work as written. Each page is followed from top to bottom, in a new folder.

| Block     | Is                                                                                   |
|-----------|--------------------------------------------------------------------------------------|
| `sh`      | run line by line. A line must exit with 0, or end in a comment such as "# exits 1".  |
| `console` | run, and must print what it shows. "..." stands for any text.                        |
| `python`  | saved and run, by pytest if it defines tests.                                        |
| `toml`    | saved as pyproject.toml, and read as the configuration.                              |
| `diff`    | applied to the file that holds the lines which it removes.                           |
| `text`    | no example.                                                                          |
"""

import io
import pkgutil
import re
import runpy
import sys
from contextlib import AbstractContextManager, redirect_stdout
from pathlib import Path
from unittest import mock

import pytest
from command import ATTENTION, run
from imported import forget_project_modules
from pages import PAGES, ROOT, blocks, commands, read

from spec_transformer import cli
from spec_transformer.data.config import read_config
from spec_transformer.runner import start

FAULTY_GPT = (ROOT / "examples/gpt.py").read_text(encoding="utf-8")
GPT = FAULTY_GPT.replace("triu(2)", "triu(1)")
FILES = {  # the reader's project. A page gets the files that it mentions.
    "examples/gpt.py": FAULTY_GPT,
    "model.py": GPT,
    "src/net/model.py": GPT,
    "port.py": (ROOT / "tests/ports.py").read_text(encoding="utf-8") + "GPT = GPT2\n",
    "kernel.py": ATTENTION,
}
NOT_RUN = {  # an example that holds one of these is not run. If it is a command of ours, its options must still parse.
    "pip install": "it changes the environment",
    "hf:HuggingFaceTB/": "it needs the hub",
    "jax.nn:": "it takes 45 s",
    "--against": "it compares timings; test_bench_command.py has the gate",
    "# the standard comparison": "it takes a minute",
    "asv": "it takes minutes, and writes to the home folder",
    "benchmarks.gpu": "it needs a GPU",
    "@check(": "it is an excerpt, which a test below compares with the source",
}
SHORT_BENCH = ["--lengths", "16,32,64", "--modes", "forward"]
VARYING = [  # what may differ from the output that a page shows
    r"\.\.\.",
    r"(?<= by )[\d.e-]+; rounding explains [\de-]+",
    r"[\d.]+ s\b",
    r"\S*\b(?:torch|spec_transformer)/\S+\.py:\d+",
]


class WorkerInThisProcess(AbstractContextManager):
    """Spares each command the import of torch. test_cli.py and test_isolation.py have the real workers."""

    alive = True

    def call(self, function, *arguments, timeout=None, on_event=None):
        return pkgutil.resolve_name(function)(*arguments)

    def close(self):
        forget_project_modules()

    def __exit__(self, *error):
        self.close()


def run_commands(block):
    for command in commands(block):
        program, *arguments = command.words
        if is_runnable(command.line):
            with redirect_stdout(io.StringIO()) as printed:
                status = PROGRAMS[program](arguments)
            as_stated = is_shown(printed.getvalue(), command.output) if command.output else status == command.status
            assert as_stated, f"$ {command.line}\n{printed.getvalue()}[exit {status}]"
        elif program == "spec-transformer":
            parse_only(arguments)


def spec_transformer_status(arguments):
    with mock.patch.object(start, "Worker", return_value=WorkerInThisProcess()):
        return cli.main(arguments + SHORT_BENCH if arguments[0] == "bench" else arguments)


def python_status(arguments):
    done = run(Path.cwd(), *arguments, command=[sys.executable])
    assert "Traceback" not in done.stderr, done.stderr
    return done.returncode


def pytest_status(arguments):
    """pytest collects just the files that are named."""
    return pytest.main(["-q", "--import-mode=importlib", "--ignore-glob=*", *arguments])


def is_shown(printed, shown):
    """A page may stop before the output's end."""
    pieces = re.split("|".join(VARYING), " ".join(shown.split()))
    pattern = ".*?".join(re.escape(piece.strip()) for piece in pieces)
    return bool(re.match(pattern, " ".join(printed.split())))


def parse_only(arguments):
    (module,) = [module for module in cli.COMMANDS if module.__name__.endswith(f".{arguments[0]}")]
    with mock.patch.object(module, "run", return_value=0):
        assert cli.main(arguments) == 0


def run_python(block):
    if not is_runnable(block.text):
        compile(block.text, "example.py", "exec")
        return
    file = Path(block.file or f"example_{len(list(Path().glob('example_*.py')))}.py")
    save(file, block.text)
    if "def test_" in block.text:
        assert pytest_status([str(file)]) == 0
    else:
        runpy.run_path(str(file))


def read_toml(block):
    save(Path("pyproject.toml"), block.text)
    assert read_config().targets


def apply_diff(block):
    lines = block.text.splitlines(keepends=True)
    old = "".join(line[1:] for line in lines if not line.startswith("+"))
    new = "".join(line[1:] for line in lines if not line.startswith("-"))
    (file,) = [file for file in Path().rglob("*.py") if old in file.read_text(encoding="utf-8")]
    save(file, file.read_text(encoding="utf-8").replace(old, new))


def is_runnable(example):
    return not any(phrase in example for phrase in NOT_RUN)


def save(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text, encoding="utf-8")


PROGRAMS = {"spec-transformer": spec_transformer_status, "python": python_status, "pytest": pytest_status}
RUNNERS = {"sh": run_commands, "console": run_commands, "python": run_python, "toml": read_toml, "diff": apply_diff}


@pytest.fixture
def project(page, tmp_path, monkeypatch):
    """Work in a new folder, with what the page takes its reader to have."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("NO_COLOR", "1")
    monkeypatch.delenv("GITHUB_ACTIONS", raising=False)  # a planted fault must annotate no real job
    for name, source in FILES.items():
        sys.modules.pop(Path(name).stem, None)  # another test's file of this name
        if name in read(page):
            save(Path(name), source)
    if "hf:./my-model" in read(page):
        from transformers import GPT2Config, GPT2LMHeadModel

        config = GPT2Config(vocab_size=101, n_embd=32, n_head=4, n_layer=1, bos_token_id=0, eos_token_id=0)
        GPT2LMHeadModel(config).save_pretrained("my-model")
    yield
    forget_project_modules()


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)])
def test_the_examples_work(page, project):
    for block in blocks(page):
        assert block.language in [*RUNNERS, "text"], f"name the language of this block:\n{block.text}"
        if block.language in RUNNERS:
            RUNNERS[block.language](block)


def test_each_reason_not_to_run_still_has_its_example():
    examples = "".join(block.text for page in PAGES for block in blocks(page))
    assert [phrase for phrase in NOT_RUN if phrase not in examples] == []


def test_the_check_that_is_shown_is_in_the_source():
    (excerpt,) = [block.text for block in blocks("architecture.md") if "@check(" in block.text]
    assert any(excerpt in file.read_text(encoding="utf-8") for file in ROOT.glob("spec_transformer/checks/**/*.py"))


def test_other_output_than_the_page_shows_is_noticed():
    printed = "FAIL a\n  It moved by 0.5; rounding explains 2e-05.\n  Cause: A leak.\n1 failed   2.1 s\n"
    assert is_shown(printed, "...\n  It moved by 0.7; rounding explains 1e-05.\n  Cause: A leak.\n")
    assert not is_shown(printed, "FAIL a\n...\n  Cause: A wrong scale.\n")


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_files_and_headings(page):
    broken = []
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", read(page)):
        file = PAGES[page].parent / (path or page)
        if not file.exists() or (anchor and anchor not in anchors(file)):
            broken.append((path, anchor))
    assert broken == []


def anchors(file):
    """The names that GitHub gives to a page's headings."""
    headings = re.findall(r"^#+ (.*)", file.read_text(encoding="utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
