"""Of a script, only what the target depends on is run. Nothing is written, and nothing is left for the next target."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from command import ATTENTION, run
from imported import forget_project_modules

from spec_transformer import NoVerdict, check, load
from spec_transformer.discover.load import RECORD, forgetting_imports, import_target, landlock

PRECIOUS = {"out/best.pt": "a week of training", "run.log": "the last run"}
IMPORTS = "import logging, os, pathlib, shutil, sqlite3, subprocess, sys\nimport numpy, torch\nfrom torch import nn\n"
NORM = "class Norm(nn.LayerNorm):\n    pass\n"
FAULTY_NORM = "def rms_norm(x):\n    return x / (x.square().mean(-1, keepdim=True) + 1e-6)\n"
LOOP = "while True:\n    model(torch.ones(8)).sum().backward()\n    optimiser.step()\n"
TRAINING = "model = Norm(8)\noptimiser = torch.optim.SGD(model.parameters(), 0.1)\n"
NEVER = "raise SystemExit('it ran')\n"
needs_landlock = pytest.mark.skipif(landlock.version() < 3, reason="needs Linux 6.2 with Landlock")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """A folder whose files must be the same afterwards, apart from the test's own sources."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    save(PRECIOUS)
    yield
    forget_project_modules()
    files = [path for path in Path().rglob("*") if path.is_file() and path.suffix not in (".py", ".ipynb")]
    assert {path.as_posix(): path.read_text() for path in files} == PRECIOUS


def save(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def value(source, **others):
    """What X is in a script, called if it is a function."""
    save({"script.py": IMPORTS + source} | {f"{name.replace('__', '/')}.py": text for name, text in others.items()})
    with forgetting_imports():
        _, found = import_target("script.py", "X")
        return found() if callable(found) else found


def checked(source, name="Norm", **keywords):
    save({"script.py": IMPORTS + source})
    (report,) = check(f"script.py:{name}", effort="quick", **keywords).targets
    return report


NEEDED = {
    "a constant that a function reads": "def X(): return ONE\nONE = int('1')",
    "an entry that is added later": "TABLE = {}\ndef X(): return TABLE['a']\nTABLE['a'] = 1",
    "a method call": "X = []\nX.append(1)\nX = len(X)",
    "a loop": "X = 0\nfor step in range(2):\n    X += step",
    "a branch": "X = 0\nif len('a'):\n    X = 1",
    "an optional import": "try:\n    import not_installed\n    X = 0\nexcept ImportError:\n    X = 1",
    "a function that sets a global": "def setup():\n    global X\n    X = 1\nX = 0\nsetup()",
    "a function that is given the object": "def fill(t): t['a'] = 1\nT = {}\nfill(T)\nX = T['a']",
    "a function that fills a global": "T = {}\ndef fill(): T['a'] = 1\ndef setup(): fill()\nsetup()\nX = T['a']",
    "a decorator that registers": "T = {}\ndef add(f):\n    T['a'] = f\n@add\ndef one(): return 1\nX = T['a']",
    "a change through a part": "T = {'a': {}}\npart = T['a']\npart['b'] = 1\nX = T['a']['b']",
    "a change in a loop": "T = [{}]\nfor part in T:\n    part['a'] = 1\nX = T[0]['a']",
    "an argument group": (
        "import argparse\nparser = argparse.ArgumentParser()\ngroup = parser.add_argument_group()\n"
        "group.add_argument('--n', default=1)\nX = parser.parse_args().n"
    ),
    "a name that is bound again": "n = 1\nX = int(str(n))\nn = 2",
    "a class that is defined again": "class A: n = 1\nfirst = A()\nclass A: n = 2\nX = first.n",
    "a star import": "from math import *\nX = floor(1.5)",
    "a name from globals()": "globals().update(ONE=1)\nX = ONE",
    "a function from globals()": "ONE = int('1')\ndef one(): return ONE\ndef X(): return globals()['one']()",
    "an environment variable": "os.environ['SIZE'] = '1'\nX = int(os.getenv('SIZE'))",
    "a patch": "nn.Module.one = 1\nX = nn.Linear.one",
    "a patch in a function": "def apply():\n    nn.Module.one = int('1')\napply()\nX = nn.Linear.one",
    "an override by exec": "N = 0\nexec('N = 1')\ndef X(): return N",
    "an override by globals()": "N = 0\nN = 2\nfor key in 'N':\n    globals()[key] = 1\nM = N\nX = M",
    "a constructor that sets": (
        "class Data:\n    def __init__(self, c): self.c = c; self.c['n'] = 1\nC = {}\ndata = Data(C)\nX = C['n']"
    ),
    "a method": "class V(list):\n    def see(self): self.append(0)\nv = V()\nids = v.see()\nX = len(v)",
    "an accessor": "T = {}\ndef table(): return T\ndef X(): return table()['a']\nt = table()\nt['a'] = 1",
    "a list of parts": "T = {'a': {}}\nparts = [p for p in T.values()]\nfor p in parts: p['b'] = 1\nX = len(T['a'])",
    "a defaultdict": "from collections import defaultdict\nids = defaultdict(int)\ndata = [ids['a']]\nX = len(ids)",
    "a patch in a loop": "for cls in (nn.Linear, nn.Embedding):\n    cls.one = 1\nX = nn.Linear.one",
    "a seed": "import random\nrandom.seed(3)\nX = int(random.random() == random.Random(3).random())",
    "what it wrote": "def f():\n    torch.save(1, 'out/best.pt')\n    return torch.load('out/best.pt')\nX = f()",
}
UNNEEDED = {
    "a missing package": "import not_installed\nnot_installed.init()",
    "a missing file": "text = open('input.txt').read()\ndef batch(): return text",
    "an exit": NEVER,
    "a main block": "if __name__ == '__main__':\n    X = open('input.txt')",
    "a report on the target": "print(X, open('input.txt'))",
    "a tracker that is given the target": "import not_installed\nnot_installed.init(config=X)",
    "a local of the same name": "n = open('input.txt')\ndef X():\n    n = 1\n    return [n for n in [n]][0]",
    "a model that is only given the config": "class Big:\n    def __init__(self, c): sys.exit()\nbig = Big(X)",
    "a sample of its text": (
        "class M:\n    n = 1\n    def generate(self): sys.exit()\nm = M()\nprint(m.generate().tolist())\nX = m.n"
    ),
    "a logger's other lines": "log = logging.getLogger()\nlog.info(open('input.txt'))\ndef X(): return log and 1",
    "a program that sets a flag": f"def main():\n    torch.backends.cudnn.benchmark = True\n    {NEVER}main()",
}


@pytest.mark.parametrize("kind", NEEDED)
def test_what_the_target_depends_on_is_run(kind):
    assert value(NEEDED[kind]) == 1


@pytest.mark.parametrize("kind", UNNEEDED)
def test_the_rest_is_not(kind):
    assert value(f"X = 1\n{UNNEEDED[kind]}") == 1
    assert RECORD.notes == []


REGISTRY = "class Registry(dict):\n    def register(self, f): self['a'] = f\nMODELS = Registry()\n"
ACROSS_MODULES = {
    "a name": ("from util import X", {"util": f"ONE = int('1')\n{NEVER}def X(): return ONE"}),
    "an attribute": ("import util\ndef X(): return util.ONE", {"util": f"{NEVER}ONE = int('1')"}),
    "a star": ("from util import *\nX = ONE", {"util": "ONE = int('1')\nDATA = open('input.txt')"}),
    "an import in a function": (
        "def X():\n    from util import ONE\n    return ONE",
        {"util": f"{NEVER}ONE = int('1')"},
    ),
    "another name of the import": ("from util import X, DATA", {"util": "X = 1\nDATA = open('input.txt')"}),
    "a constant that is computed again": ("from util import N\nX = N", {"util": "N = 0\nN = int('1')"}),
    "a setting": ("import util\nutil.N = 1\nfrom util import X", {"util": "N = int('0')\ndef X(): return N"}),
    "a call that sets": (
        "from util import X, go\ngo()",
        {"util": "N = 0\ndef X(): return N\ndef go():\n    global N\n    N = 1"},
    ),
    "a function that sets its argument": (
        "from util import fill\nC = {}\nrest = fill(C)\nX = C['n']",
        {"util": "def fill(config): config['n'] = 1"},
    ),
    "a shared config": (
        "from util import X, get_config\nconfig = get_config()\nconfig['n'] = 1",
        {"util": "C = {}\ndef get_config(): return C\ndef X(): return C['n']"},
    ),
    "modules that are found by name": (
        "import importlib, util\nimportlib.import_module('plugin')\nX = util.TABLE['a']",
        {"util": "TABLE = {}", "plugin": "from util import TABLE\nTABLE['a'] = 1"},
    ),
    "a cycle": ("from util import X\nONE = int('1')", {"util": "import script\ndef X(): return script.ONE"}),
    "a folder that it adds": ("sys.path.append('lib')\nfrom far import X", {"lib__far": f"{NEVER}X = 1"}),
}


@pytest.mark.parametrize("kind", ACROSS_MODULES)
def test_so_it_is_in_the_projects_other_modules(kind):
    source, others = ACROSS_MODULES[kind]
    assert value(source, **others) == 1


def test_a_registry_holds_what_other_modules_put_there():
    member = "from .registry import MODELS\nONE = int('1')\n@MODELS.register\ndef one(): return ONE\n"
    package = "from .registry import MODELS\nfrom . import member\n"
    save({"pack/__init__.py": package, "pack/registry.py": REGISTRY, "pack/member.py": member})
    assert value("import pack\nX = pack.MODELS['a']") == 1


def test_a_part_that_is_found_as_a_subclass_gets_what_its_code_reads():
    parts = (
        "WIDTH = int('8')\nSHAPE = tuple(map(int, '8'))\nclass Part(nn.Module): ...\n"
        "class Norm(Part):\n    def __init__(self):\n        super().__init__()\n"
        "        self.weight = nn.Parameter(torch.ones(WIDTH))\n"
        "    def forward(self, x): return nn.functional.layer_norm(x, SHAPE, self.weight)\n"
    )
    assert checked(parts + "def build(): return Part.__subclasses__()[0]()", "build").verdict == "pass"


DIVERTED = [
    "open('run.log', 'w').close()",
    "print('more', file=open('run.log', 'a'), flush=True)",
    "pathlib.Path('out/best.pt').write_text('')",
    "pathlib.Path('new.txt').touch()",
    "logging.FileHandler('run.log', 'w').close()",
    "numpy.save('out/best', [1])",
    "torch.save({}, 'out/best.pt')",
    "os.remove('run.log')",
    "os.replace('run.log', 'out/best.pt')",
    "shutil.rmtree('out'); os.makedirs('out')",
    "shutil.copy('run.log', 'out/best.pt')",
    "shutil.move('out', 'old')",
]
STOPPED = [
    "os.system('rm -rf out')",
    "subprocess.run('echo > run.log', shell=True)",
    "os.truncate('run.log', 0)",
    "numpy.savetxt('run.log', [1])",
    "numpy.zeros(4).tofile('run.log')",
    "torch.jit.save(torch.jit.script(nn.ReLU()), 'out/best.pt')",
    "sqlite3.connect('runs.db').execute('create table runs (loss)')",
]


@pytest.mark.parametrize("has_landlock", [True, False])
@pytest.mark.parametrize("write", DIVERTED)
def test_a_needed_statement_writes_elsewhere_and_goes_on(write, has_landlock, monkeypatch):
    if not has_landlock:
        monkeypatch.setattr(landlock, "version", lambda: 0)
    assert value(f"def setup():\n    {write}\n    return 1\nX = setup()") == 1


@needs_landlock
@pytest.mark.parametrize("write", STOPPED)
def test_a_write_outside_python_is_stopped(write):
    assert value(f"def setup():\n    try: {write}\n    except Exception: pass\n    return 1\nX = setup()") == 1


@pytest.mark.parametrize("write", STOPPED[:4])
def test_without_landlock_programs_and_pythons_own_writes_are_stopped(write, monkeypatch):
    monkeypatch.setattr(landlock, "version", lambda: 0)
    with pytest.raises(NoVerdict, match=r"starts a program|cannot be written to"):
        value(f"X = {write}")


def test_a_folder_behind_a_link_is_kept(tmp_path_factory):
    disk = tmp_path_factory.mktemp("disk")
    (disk / "best.pt").write_text("kept")
    Path("checkpoints").symlink_to(disk)
    assert value("X = torch.save({}, 'checkpoints/best.pt') or 1") == 1
    Path("checkpoints").unlink()
    assert (disk / "best.pt").read_text() == "kept"


def test_after_load_the_callers_own_imports_run_whole(monkeypatch, capsys):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    save({"script.py": f"X = 1\n{NEVER}", "plain_module.py": "print('it ran')"})
    assert load("script.py:X") == 1
    __import__("plain_module")
    assert capsys.readouterr().out == "it ran\n"


def test_a_factory_writes_elsewhere_too():
    factory = "def build():\n    torch.save({}, 'out/best.pt')\n    return Norm(8)\n"
    assert checked(NORM + factory, "build").verdict == "pass"


@pytest.mark.parametrize(
    "training",
    [
        LOOP.replace("    optimiser.step()", "    model.weight.data -= model.weight.grad"),
        "def go(net, it):\n    while True:\n        it.step()\ngo(model, optimiser)\n",
    ],
    ids=["seen in the source", "seen when it runs"],
)
def test_an_instance_is_checked_untrained_and_a_note_says_so(training):
    report = checked(NORM + TRAINING + training, "model")
    assert report.verdict == "pass"
    assert report.notes[0].startswith("The training at script.py:")


def test_a_file_is_read_past_its_training_loop():
    save({"script.py": IMPORTS + NORM + TRAINING + LOOP + FAULTY_NORM})
    assert [target.verdict for target in check("script.py", effort="quick").targets][-1] == "fail"


def test_a_class_that_cannot_be_defined_costs_the_file_its_verdict():
    save(
        {
            "script.py": IMPORTS
            + NORM
            + "from not_installed import Base\nclass Attention(Base): ...\nclass Data(Base): ..."
        }
    )
    missing = check("script.py", effort="quick").targets[-1]
    assert missing.target == "script.py:Attention"
    assert "needs the module 'not_installed'" in missing.error


@pytest.mark.parametrize(("method", "verdict"), [("plot", "pass"), ("forward", "error"), ("reset_parameters", "error")])
def test_a_missing_module_stops_only_the_code_that_uses_it(method, verdict):
    source = f"from not_installed import f\nclass Norm(nn.LayerNorm):\n    def {method}(self, x=None): return f(x)\n"
    report = checked(source)
    assert report.verdict == verdict
    assert "needs the module 'not_installed', which is not installed (script.py:4)" in (report.error or report.notes[0])


@pytest.mark.parametrize(
    "restore", ["def restore(net): net.load_state_dict(torch.load('gone.pt'))", "from not_installed import restore"]
)
def test_weights_that_could_not_be_loaded_are_not_passed_as_pretrained(restore):
    source = NORM + f"{restore}\nmodel = Norm(8)\nrestore(model)\n"
    assert "could not be run" in checked(source, "model").notes[0]
    assert "script.py:8 may change the target" in checked(source, "model", pretrained=True).error


@pytest.mark.parametrize("has_landlock", [True, False])
def test_a_target_leaves_nothing_to_the_next(has_landlock, monkeypatch):
    if not has_landlock:
        monkeypatch.setattr(landlock, "version", lambda: 0)

    def state():
        patched = torch.nn.functional.softmax, set(vars(torch.nn.Linear)), torch.backends.cudnn.benchmark
        return (
            Path.cwd(),
            dict(os.environ),
            list(sys.path),
            list(sys.path_hooks),
            "script" in sys.modules,
            open,
            patched,
        )

    meddling = (
        "os.chdir('out')\nos.environ['SIZE'] = '1'\nsys.path.append('lib')\ntorch.set_grad_enabled(False)\n"
        "nn.functional.softmax = None\ntorch.backends.cudnn.benchmark = True\n"
        "def build():\n    setattr(nn.Linear, 'extra', 1)\n    return Norm(8, dtype=torch.float32)\n"
    )
    checked(NORM)  # what libraries set up on first use is not the target's doing
    before = state()
    report = checked(NORM + meddling, "build")
    assert (report.verdict, state()) == ("pass", before)


def test_a_worker_in_which_something_was_registered_serves_no_other_target():
    operator = "torch.library.define('kept::one', '() -> int')\n"
    fresh = "def build():\n    assert not hasattr(torch.ops.kept, 'one')\n    return Norm(8)\n"
    save({"script.py": IMPORTS + NORM + operator, "other.py": IMPORTS + NORM + fresh})
    assert run(Path.cwd(), "check", "script.py:Norm", "other.py:build", "--effort", "quick").returncode == 0


def test_a_reproducer_runs_no_more_of_the_file_than_the_check_did():
    save({"script.py": IMPORTS + "shutil.rmtree('out')\n" + FAULTY_NORM})
    assert run(Path.cwd(), "check", "script.py:rms_norm", "--save-scripts", "shown").returncode == 1
    (script,) = Path("shown").iterdir()
    done = subprocess.run([sys.executable, "-B", script], capture_output=True, text=True)
    assert "norm.statistics fails" in done.stderr


@pytest.mark.parametrize(
    "line",
    [
        "!pip install \\\n  torch",
        "%matplotlib inline",
        "get_ipython().system('ls')",
        "files = !ls",
        "pip install x",
        "nn?",
    ],
)
def test_the_commands_of_a_notebook_are_passed_over(line):
    assert value(f"{line}\nX = (5\n% 4)\n") == 1


def test_commands_that_bind_names_are_followed():
    assert value("%time A = 1\n%env SIZE=2\n%run util.py\nX = A + int(os.getenv('SIZE')) + B", util="B = 4") == 7


def test_a_notebook_is_a_target():
    cells = [
        ("markdown", "Notes"),
        ("code", "%%bash\nrm -rf out"),
        ("code", "def unfinished(:"),
        ("code", IMPORTS),
        ("code", "%%time\n" + FAULTY_NORM),
    ]
    notebook = {"cells": [{"cell_type": kind, "source": text.splitlines(keepends=True)} for kind, text in cells]}
    save({"my notes.ipynb": json.dumps(notebook)})
    (report,) = check("my notes.ipynb", effort="quick").targets
    assert [(result.id, result.line) for result in report.results if result.status == "fail"] == [
        ("norm.statistics", 5)
    ]


@pytest.mark.parametrize("encoding", ["utf-16", "latin-1"])
def test_a_file_that_python_cannot_decode_is_named_as_such(encoding):
    Path("script.py").write_text("X = 1\n\n# größe\n", encoding=encoding)
    assert "Python cannot decode script.py" in check("script.py:X").targets[0].error


@pytest.mark.parametrize(
    "words",
    [
        ["check", "model.py:attention", "--effort", "quick"],
        ["compare", "model.py:attention", "model.py:attention"],
        ["bench", "model.py:attention", "--lengths", "8,16,32", "--modes", "forward"],
    ],
    ids=lambda words: words[0],
)
def test_what_a_call_writes_reaches_no_file(words, tmp_path):
    dumping = ATTENTION.replace("    return", "    torch.save(scores, 'out/best.pt')\n    return")
    (tmp_path / "model.py").write_text(dumping)
    done = run(tmp_path, *words)
    assert done.returncode == 0, done.stdout + done.stderr
    assert Path("out/best.pt").read_bytes() == PRECIOUS["out/best.pt"].encode()
