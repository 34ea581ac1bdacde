"""How every transformers model is called, and what its config says that it is meant to do."""

import inspect
import re
from dataclasses import replace
from typing import Any

from ...data.profile import Entry
from ...subject import Stream
from ..build import Built
from .tasks import LIBRARY, offered, task_of

IGNORED_LABEL = -100


def recognise(built: Built) -> Built:
    """Adds the library's conventions to one of its models. Anything else is returned as it is."""
    model = built.obj
    if not _is_model(model):
        return built
    taken = inspect.signature(model.forward).parameters
    task, config = task_of(model), model.config.get_text_config()
    speech = (
        model.main_input_name == "input_features" and "decoder_input_ids" in taken and "num_mel_bins" in vars(config)
    )
    image = model.main_input_name == "pixel_values" and "input_ids" not in taken
    if not (speech or image or "input_ids" in taken):
        return built
    idle = {"pixel_values": not image, "input_features": not speech, "attention_mask": speech or image}
    only = tuple(name for name in LIBRARY["parameters"] if name in taken and not idle.get(name))
    facts = _facts(config, image)
    known: dict[str, Any] = {"kind": "model", "input": "image" if image else "tokens", "pad_id": False}
    known |= {} if image else {"layout": "BTD"}
    for name in (name for name in only if name.endswith("mask")):
        known |= {f"mask.{name}": "1=keep", f"mask_shape.{name}": "BK"}
    stated = {"causal": _causal(model, config, task)} | _scale(config)
    if "labels" in only and task != "base":
        known |= {
            "loss_shift": int(task != "masked" and "decoder_input_ids" not in only),
            "ignored_label": IGNORED_LABEL,
        }
    if unused := _unused(model, task, image or speech):
        known["unused"] = "+".join(f"{path}.*" for path in unused)
    if not stated["causal"]:
        known["cache"] = False
    entries = {key: Entry(value, "known") for key, value in known.items()}
    entries |= {key: Entry(value, "config") for key, value in stated.items()}
    memory = (Stream(width=config.num_mel_bins), "BDT", 2 * config.max_source_positions) if speech else None
    return replace(built, facts=facts, entries=entries | built.entries, only=only, memory=memory)


def _is_model(obj: Any) -> bool:
    """A subclass that brings its own `forward` has its own conventions, unless it came with a hub model."""
    classes = type(obj).__mro__
    if not any(cls.__name__ == "PreTrainedModel" and cls.__module__.startswith("transformers.") for cls in classes):
        return False
    owner = next(cls for cls in classes if "forward" in vars(cls))
    return owner.__module__.startswith(("transformers.", "transformers_modules."))


def _facts(config: Any, image: bool) -> dict[str, Any]:
    fields = config.to_dict()
    facts = {}
    for role, names in LIBRARY["facts"].items():
        values = (fields.get(config.attribute_map.get(name, name)) for name in names)
        value = next((value for value in values if type(value) in (int, float)), None)
        if value is not None and (image or role not in ("image", "patch", "colours")):
            facts[role] = value
    kinds = fields.get("layer_types")
    if kinds and not any("sliding" in kind for kind in kinds):
        facts.pop("window", None)
    rope = fields.get("rope_parameters") or {}
    if "rope_theta" in rope:
        facts |= {"base": rope["rope_theta"], "stretched": rope.get("rope_type", "default") != "default"}
    return facts


def _causal(model: Any, config: Any, task: str) -> bool:
    if "decoder_input_ids" in inspect.signature(model.forward).parameters:
        return True
    fields, tasks = vars(config), offered(model.config)
    if any(fields.get(name) in values for name, values in LIBRARY["bidirectional"].items()):
        return False
    if "masked" in tasks and not (task == "causal" and "seq2seq" in tasks):
        return any(fields.get(name) == value for name, value in LIBRARY["decoder"].items())
    return task != "base" or "causal" in tasks


def _scale(config: Any) -> dict[str, Any]:
    fields = vars(config)
    rope = fields.get("rope_parameters") or {}
    kinds = {each.get("rope_type") for each in (rope, *rope.values()) if isinstance(each, dict)}
    if fields.get("scale_attn_by_inverse_layer_idx") or kinds & set(LIBRARY["rescaling_rope"]):
        return {"scale": "free"}
    if fields.get("scale_attn_weights") is False:
        return {"scale": 1.0}
    stated = [float(fields[name] ** power) for name, power in LIBRARY["scale"].items() if fields.get(name)]
    return {"scale": stated[0]} if stated else {}


def _unused(model: Any, task: str, perceives: bool) -> list[str]:
    """The outermost modules that a call with text alone leaves out of its result."""
    patterns = LIBRARY["unused"]
    wanted = [
        patterns["always"],
        *[patterns["without_media"]] * (not perceives),
        *[patterns["under_a_head"]] * (task != "base"),
    ]
    paths = [path for path, _ in model.named_modules() if re.fullmatch("|".join(wanted), path.rpartition(".")[2])]
    return [path for path in paths if not any(path.startswith(f"{other}.") for other in paths)]
