"""How every transformers model is called."""

import inspect
import re
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from ...data.profile import Entry
from ...subject import Stream
from ..construct import Built
from .fields import LIBRARY, stated_facts, stated_scale, states_causal
from .tasks import task_of

IGNORED_LABEL = -100
FRAMES_PER_POSITION = 2  # Whisper's convolutions halve the length of the audio


def recognise(built: Built) -> Built:
    """Add the library's conventions to one of its models. Anything else is returned as it is."""
    model = built.obj
    if not _has_library_forward(model):
        return built
    config = model.config.get_text_config()
    parameters = inspect.signature(model.forward).parameters
    medium = _medium(model, parameters)
    if medium is None:
        return built
    groups = LIBRARY["parameters"]
    usable = tuple(name for name in groups[medium] + groups["any"] + groups["cache"] if name in parameters)
    memory = None
    if medium == "speech":
        memory = Stream(width=config.num_mel_bins), "BDT", FRAMES_PER_POSITION * config.max_source_positions
    return replace(
        built,
        facts=stated_facts(config, reads_images=medium == "image"),
        entries=_entries(model, medium, usable) | built.entries,
        only=usable,
        memory=memory,
    )


def _has_library_forward(obj: Any) -> bool:
    """A subclass that brings its own `forward` has its own conventions, unless it came with a hub model."""
    classes = type(obj).__mro__
    if not any(cls.__name__ == "PreTrainedModel" and cls.__module__.startswith("transformers.") for cls in classes):
        return False
    owner = next(cls for cls in classes if "forward" in vars(cls))
    return owner.__module__.startswith(("transformers.", "transformers_modules."))


def _medium(model: Any, parameters: Collection[str]) -> str | None:
    """What the model is checked on: speech, an image or text. None if it takes none of them."""
    transcribes = model.main_input_name == "input_features" and "decoder_input_ids" in parameters
    if transcribes and "num_mel_bins" in vars(model.config.get_text_config()):
        return "speech"
    if "input_ids" in parameters:
        return "text"
    return "image" if model.main_input_name == "pixel_values" else None


def _entries(model: Any, medium: str, parameters: Collection[str]) -> dict[str, Entry]:
    """The model's profile: what is known of the library, and then what its config states."""
    task = task_of(model)
    has_encoder = "decoder_input_ids" in parameters
    takes_cache = any(name in parameters for name in LIBRARY["parameters"]["cache"])
    causal = has_encoder or states_causal(model.config, task, takes_cache)

    known: dict[str, Any] = {"kind": "model", "input": "image" if medium == "image" else "tokens", "pad_id": False}
    if medium != "image":
        known["layout"] = "BTD"
    for name in parameters:
        if name.endswith("mask"):
            known[f"mask.{name}"] = "1=keep"
            known[f"mask_shape.{name}"] = "BK"
    if "labels" in parameters and task != "base":
        known["loss_shift"] = 0 if has_encoder or task == "masked" else 1
        known["ignored_label"] = IGNORED_LABEL
    if unused := _unused_modules(model, medium, task):
        known["unused"] = "+".join(f"{path}.*" for path in unused)
    if not causal:
        known["cache"] = False
    if causal and type(model).__name__.endswith(LIBRARY["last_token_head"]):
        known["exempt.mask"] = "its head finds the last token by the pad id, not by the mask. Check its base_model"

    entries = {key: Entry(value, "known") for key, value in known.items()}
    entries["causal"] = Entry(causal, "config")
    if (scale := stated_scale(model.config.get_text_config())) is not None:
        entries["scale"] = Entry(scale, "config")
    return entries


def _unused_modules(model: Any, medium: str, task: str) -> list[str]:
    """The paths of the outermost modules that do not count towards the result, such as an idle vision tower."""
    patterns = [LIBRARY["unused"]["always"]]
    if medium == "text":
        patterns.append(LIBRARY["unused"]["on_text"])
    if task != "base":
        patterns.append(LIBRARY["unused"]["under_a_head"])
    unused_name = re.compile("|".join(patterns))
    paths = [path for path, _ in model.named_modules() if unused_name.fullmatch(path.rpartition(".")[2])]
    return [path for path in paths if not any(path.startswith(f"{outer}.") for outer in paths)]
