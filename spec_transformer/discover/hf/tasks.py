"""The heads under which transformers registers its models."""

from importlib import import_module
from typing import Any

from ...data.catalogue import read_table
from ...data.errors import NoVerdict, unknown

LIBRARY: dict[str, Any] = read_table("hf.toml")
TASKS: dict[str, dict[str, Any]] = LIBRARY["task"]


def registered(task: str) -> dict[str, str]:
    """Model type -> the name of its class for this task. No model's code is imported."""
    table = getattr(import_module("transformers.models.auto.modeling_auto"), TASKS[task]["table"])
    wanted = TASKS[task].get("only", table)
    return {kind: name if isinstance(name, str) else name[0] for kind, name in table.items() if kind in wanted}


def offered(config: Any) -> dict[str, str]:
    """Task -> class name, for the library's classes and for those that come with the model."""
    remote = getattr(config, "auto_map", None) or {}
    names = {
        task: registered(task).get(config.model_type) or remote.get(spec["auto"], "").rpartition(".")[2]
        for task, spec in TASKS.items()
    }
    return {task: name for task, name in names.items() if name}


def choose(config: Any, asked: str | None, pretrained: bool) -> str:
    """Real weights that were saved with some other head are checked without a head."""
    tasks = offered(config)
    if asked is not None and asked not in TASKS:
        raise unknown("task", str(asked), TASKS)
    if not tasks:
        raise NoVerdict(
            f"transformers has no model class for the type {config.model_type!r} alone. Name the model that it is "
            "part of, or point at a function that builds it."
        )
    if asked is not None and asked not in tasks:
        raise NoVerdict(f"{config.model_type} has no {asked} model. Its tasks are: {', '.join(tasks)}.")
    saved = config.architectures or []
    fallback = "base" if pretrained and saved and "base" in tasks else next(iter(tasks))
    return asked or next((task for task, name in tasks.items() if name in saved), fallback)


def task_of(model: Any) -> str:
    """By its class, since a model of text and images may hold only the text part of the config that built it."""
    names = {cls.__name__ for cls in type(model).__mro__}
    remote = offered(model.config)
    return next((task for task in TASKS if names & {*registered(task).values(), remote.get(task)}), "base")
