"""From hf:NAME to a model: small and from its config alone, or with its real weights."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import torch

from ...data.errors import NoVerdict, unknown
from ...data.request import Options
from ..build import Budget, Built, TooLarge
from ..sizes import Sizes
from .shrink import RULES, merged, small_fields
from .tasks import LIBRARY, TASKS, choose

IMPLEMENTATIONS = ("attn_implementation", "experts_implementation")


def build(name: str, arguments: dict[str, Any], options: Options, sizes: Sizes) -> Built:
    """`arguments` are fields of the config, `task`, and the choice of attention and expert kernels."""
    try:
        import transformers
    except ImportError:
        raise NoVerdict("hf: targets need transformers. Install this project with its [hf] extra.") from None
    changes = {key: value for key, value in arguments.items() if key not in ("task", *IMPLEMENTATIONS)}
    keywords = {key: arguments[key] for key in IMPLEMENTATIONS if key in arguments}
    with _quiet(transformers):
        config = _config(transformers, name, options)
        known = [*config.to_dict(), *config.attribute_map, "task", *IMPLEMENTATIONS]
        if strange := [key for key in changes if key not in known]:
            raise unknown(f"{config.model_type} config field", strange[0], known)
        task = choose(config, arguments.get("task"), options.pretrained)
        auto = getattr(transformers, TASKS[task]["auto"])
        if options.trust_remote_code or hasattr(config, "auto_map"):  # left unsaid, it would be asked on the terminal
            keywords["trust_remote_code"] = options.trust_remote_code
        torch.default_generator.manual_seed(options.seed)
        with _explained(name):
            if options.pretrained:
                return _pretrained(auto, name, changes | keywords)
            fields = small_fields(config, sizes) | (_as_decoder(config) if task == "causal" else {})
            fields = merged(fields, {config.attribute_map.get(key, key): value for key, value in changes.items()})
            return _small(auto, config, fields, keywords)


def _pretrained(auto: Any, name: str, keywords: dict[str, Any]) -> Built:
    model = auto.from_pretrained(name, **keywords)
    text = f"{auto.__name__}.from_pretrained({_spelt(keywords, repr(name))})"
    return Built(model, text, type(model).__name__, imports={auto.__name__: "transformers"})


def _small(auto: Any, config: Any, fields: dict[str, Any], keywords: dict[str, Any]) -> Built:
    if "auto_map" in fields:  # it names files that lie where the config came from
        fields = fields | {"name_or_path": config.name_or_path}
    with Budget():
        model = auto.from_config(type(config)(**deepcopy(fields)), **keywords)
    made = f"AutoConfig.for_model({_spelt(fields, repr(config.model_type))})"
    if not type(config).__module__.startswith("transformers."):
        made = f"type(AutoConfig.from_pretrained({config.name_or_path!r}, trust_remote_code=True))({_spelt(fields)})"
    text = f"{auto.__name__}.from_config({_spelt(keywords, made)})"
    imports = dict.fromkeys((auto.__name__, "AutoConfig"), "transformers")
    return Built(model, text, type(model).__name__, imports=imports)


def _config(transformers: Any, name: str, options: Options) -> Any:
    if not name:
        raise NoVerdict("hf: needs a name after it: a hub id, a local folder or a model type, as in hf:llama.")
    saved = (Path(name) / "config.json").is_file()
    if name in transformers.CONFIG_MAPPING and not saved:
        if options.pretrained:
            raise NoVerdict(f"hf:{name} is a model type, which has no weights. Name a hub id or a folder instead.")
        with _explained(name):
            return transformers.AutoConfig.for_model(name, **deepcopy(RULES["start"].get(name, {})))
    if Path(name).is_dir() and not saved:
        raise NoVerdict(f"the folder {name} holds no config.json. Name the folder that save_pretrained wrote.")
    try:
        return transformers.AutoConfig.from_pretrained(name, trust_remote_code=options.trust_remote_code)
    except Exception as error:
        if "trust_remote_code" in str(error):
            raise NoVerdict(
                f"hf:{name} needs the code in its own repository. Read it, then allow it with --trust-remote-code."
            ) from None
        near = get_close_matches(name, transformers.CONFIG_MAPPING.keys(), n=1)
        raise NoVerdict(
            f"no config could be read for hf:{name}: {_gist(error)}. Give a folder, a hub id that you can reach, or "
            f"a model type such as hf:{near[0] if near else 'llama'}."
        ) from None


def _as_decoder(config: Any) -> dict[str, Any]:
    return {name: value for name, value in LIBRARY["decoder"].items() if name in vars(config)}


def _spelt(keywords: dict[str, Any], *leading: str) -> str:
    """Arguments as source. Infinity, which some configs hold, has no literal of its own."""
    literals = {name: re.sub(r"(?<![\w'\"])inf(?![\w'\"])", "1e999", repr(value)) for name, value in keywords.items()}
    return ", ".join([*leading, *(f"{name}={literal}" for name, literal in literals.items())])


def _gist(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300].rstrip('.')}"


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except TooLarge as error:
        raise NoVerdict(f"hf:{name}: {error}") from None
    except Exception as error:
        raise NoVerdict(
            f"hf:{name} could not be built: {_gist(error)}. Set the config field at fault with --arg FIELD=VALUE."
        ) from error


@contextmanager
def _quiet(transformers: Any) -> Iterator[None]:
    level = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    try:
        yield
    finally:
        transformers.logging.set_verbosity(level)
