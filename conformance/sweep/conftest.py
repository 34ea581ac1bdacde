"""The sweep's options. Only the controller touches the folder of results, so workers may be on other machines."""

import argparse
import os
from pathlib import Path

import pytest

from spec_transformer.runner.process import Worker

from . import store
from .entries import ROOT, SUBSET, entries

MOST_BYTES = 4e9


def shard(text: str) -> slice:
    index, _, count = text.partition("/")
    if not (index.isdigit() and count.isdigit() and 1 <= int(index) <= int(count)):
        raise argparse.ArgumentTypeError(f"{text!r} is no shard. Write 2/4 for the second of four.")
    return slice(int(index) - 1, None, int(count))


def pytest_addoption(parser):
    """pytest 8.0 has these options only if this folder is named on the command line, so readers give a default."""
    parser.addoption("--sweep", type=Path, metavar="FOLDER", help="check every entry, and keep or resume results here")
    parser.addoption("--shard", type=shard, default=slice(None), metavar="I/N", help="take the I-th of N shares")


class Keeper:
    """The controller's plugin: it tells workers which runs are finished, and saves each new one."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.finished = store.load(folder)

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node):
        node.workerinput["finished"] = self.finished

    def pytest_runtest_logreport(self, report):
        if report.when == "call" and (record := dict(report.user_properties).get("sweep")):
            store.save(self.folder, record)


def pytest_configure(config):
    if config.getoption("sweep", None) and not hasattr(config, "workerinput"):
        config.pluginmanager.register(Keeper(config.getoption("sweep")), "sweep-keeper")


def pytest_generate_tests(metafunc):
    if "entry" in metafunc.fixturenames:
        everything = metafunc.config.getoption("sweep", None)
        chosen = [entry for entry in entries() if everything or entry.id in SUBSET]
        chosen = chosen[metafunc.config.getoption("shard", slice(None))]
        metafunc.parametrize("entry", chosen, ids=[entry.id for entry in chosen])


@pytest.fixture(scope="session")
def finished(pytestconfig):
    """The records of an earlier sweep, by id."""
    if keeper := pytestconfig.pluginmanager.get_plugin("sweep-keeper"):
        return keeper.finished
    return getattr(pytestconfig, "workerinput", {}).get("finished", {})


@pytest.fixture(scope="session")
def worker():
    """Gives the process that runs entries, or a new one after an entry has ended it."""
    paths = [str(ROOT), os.environ.get("PYTHONPATH")]
    env = {"OMP_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(filter(None, paths))}
    started = []

    def living_worker() -> Worker:
        if not (started and started[-1].alive):
            started.append(Worker([f"{__package__}.job"], env, memory=MOST_BYTES))
        return started[-1]

    yield living_worker
    for process in started:
        process.close()
