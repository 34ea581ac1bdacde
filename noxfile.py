"""`nox` runs the tests, the linter and the type checker. `nox --list` shows the other sessions."""

import shutil
from itertools import chain

import nox

nox.options.sessions = ["tests", "lint", "types"]
nox.options.default_venv_backend = "virtualenv"  # pip, so that its configuration decides which torch is installed
TORCH = "torch==2.13.0"
PROJECT = nox.project.load_toml("pyproject.toml")["project"]


def install(session: nox.Session, *requirements: str) -> None:
    """torch goes first, so that the project's lower bound does not choose the version."""
    session.install(TORCH)
    session.install(*requirements)


@nox.session
def tests(session: nox.Session) -> None:
    """Run the tests and the conformance suite."""
    install(session, ".[test]")
    session.run("pytest", "-n", "auto", *session.posargs)


@nox.session(python=PROJECT["requires-python"].removeprefix(">="))
def oldest(session: nox.Session) -> None:
    """Run the tests on the oldest Python and the oldest of every dependency that pyproject.toml admits."""
    requirements = chain(PROJECT["dependencies"], *PROJECT["optional-dependencies"].values())
    floors = [requirement.replace(">=", "==") for requirement in requirements if ">=" in requirement]
    session.install(".[test]", *floors)
    session.run("pytest", "-n", "auto", *session.posargs)


@nox.session
def lint(session: nox.Session) -> None:
    """Check the style of all code."""
    session.install("ruff")
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")


@nox.session
def types(session: nox.Session) -> None:
    """Check the types of the package."""
    install(session, ".[test]", "mypy")
    session.run("mypy")


@nox.session
def sweep(session: nox.Session) -> None:
    """Check every architecture, for reports/architectures.* and findings.md. Arguments go to pytest.

    An interrupted sweep resumes from its folder. With arguments, such as --shard 1/4, it only fills that folder.
    """
    results = "build/sweep"
    libraries = nox.project.load_toml("conformance/sweep/libraries.toml")
    install(session, "--editable", ".[test]", TORCH, *libraries)
    try:
        session.run("pytest", "conformance/sweep", f"--sweep={results}", "-n", "auto", *session.posargs)
    finally:  # a run that nothing explains fails its test, and belongs in the reports all the same
        if not session.posargs:
            session.run("python", "-m", "conformance.sweep.publish", results, "reports")
            shutil.rmtree(results)


@nox.session
def asv(session: nox.Session) -> None:
    """Run the asv suite on HEAD, store the results and publish the pages. Fail if nothing was measured."""
    install(session, "--editable", ".[asv]")
    session.run("spec-transformer", "bench", "--asv", *session.posargs)


@nox.session
def bench(session: nox.Session) -> None:
    """Measure the standard comparison on the CPU, for reports/bench-cpu.*."""
    install(session, "--editable", ".")
    suffixes = {"json": "json", "html": "html", "markdown": "md", "svg": "svg"}
    reports = [f"--{option}=reports/bench-cpu.{suffix}" for option, suffix in suffixes.items()]
    session.run("spec-transformer", "bench", "--device", "cpu", "--budget", "8", *reports, *session.posargs)


@nox.session
def bench_accuracy(session: nox.Session) -> None:
    """Measure the harness itself: its classes, its gate and its speed. This takes about half an hour."""
    install(session, "--editable", ".[asv]")
    busy = ["--equal", "100", "--slower", "40", "--per-launch", "20", "--neighbours", "2"]
    session.run("python", "-m", "benchmarks.growth")
    session.run("python", "-m", "benchmarks.gate", "--equal", "200", "--slower", "60")
    session.run("python", "-m", "benchmarks.gate", *busy, "--out", "reports/bench-gate-busy.json")
    session.run("python", "-m", "benchmarks.speed", "sweep")
    session.run("python", "-m", "benchmarks.speed", "asv")


@nox.session
def kill_matrix(session: nox.Session) -> None:
    """Run every check against every planted fault, for reports/kill-matrix.*."""
    install(session, "--editable", ".[hf]")
    session.run("python", "-m", "conformance.matrix")


@nox.session
def verdict_speed(session: nox.Session) -> None:
    """Time verdicts against the import of torch and against pytest-torch, for reports/verdict-speed.json."""
    install(session, "--editable", ".[hf]", "pytest-torch[hf]==1.1.1")
    session.run("python", "-m", "benchmarks.verdict", *session.posargs)
