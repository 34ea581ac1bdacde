"""The heads under which transformers registers its models. Here a head is called a task."""

from importlib import import_module
from typing import Any

from ...data.catalogue import read_table
from ...data.errors import NoVerdict, unknown

TASKS: dict[str, dict[str, Any]] = read_table("hf.toml")["task"]


def registered(task: str) -> dict[str, str]:
    """The name of each model type's class for this task. No model's code is imported."""
    table = getattr(import_module("transformers.models.auto.modeling_auto"), TASKS[task]["table"])
    classes = {}
    for model_type in TASKS[task].get("only", table):
        names = table[model_type]
        classes[model_type] = names if isinstance(names, str) else names[0]
    return classes


def offered(config: Any) -> dict[str, str]:
    """The name of the class for each task that a config has, be it the library's or one that comes with the model."""
    remote_classes = getattr(config, "auto_map", None) or {}
    classes = {}
    for task, spec in TASKS.items():
        remote_class = remote_classes.get(spec["auto"], "").rpartition(".")[2]
        if name := registered(task).get(config.model_type) or remote_class:
            classes[task] = name
    return classes


def choose_task(config: Any, asked: str | None, pretrained: bool) -> str:
    """The task asked for, or else the one that the model was saved with, or else the first that it has."""
    if asked is not None and asked not in TASKS:
        raise unknown("task", str(asked), TASKS)
    classes = offered(config)
    if not classes:
        raise NoVerdict(
            f"transformers has no model class for the type {config.model_type!r} alone. Name the model that it is "
            "part of, or point at a function that builds it."
        )
    if asked is not None:
        if asked not in classes:
            raise NoVerdict(f"{config.model_type} has no {asked} model. Its tasks are: {', '.join(classes)}.")
        return asked
    saved_as = config.architectures or []
    for task, name in classes.items():
        if name in saved_as:
            return task
    if pretrained and saved_as and "base" in classes:  # the weights are for some other head, such as a classifier
        return "base"
    return next(iter(classes))


def task_of(model: Any) -> str:
    """Told by its class, since a model of text and images may hold only the text part of the config that built it."""
    lineage = {cls.__name__ for cls in type(model).__mro__}
    own_classes = offered(model.config)
    for task in TASKS:
        if own_classes.get(task) in lineage or not lineage.isdisjoint(registered(task).values()):
            return task
    return "base"
