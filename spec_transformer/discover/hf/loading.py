"""From hf:NAME to a model: small and from its config alone, or with its real weights."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from keyword import iskeyword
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
    if not name:
        raise NoVerdict("hf: needs a name after it: a hub id, a local folder or a model type, as in hf:llama.")
    remote = {"trust_remote_code": options.trust_remote_code}
    changes = {key: value for key, value in arguments.items() if key not in ("task", *IMPLEMENTATIONS)}
    keywords = {key: arguments[key] for key in IMPLEMENTATIONS if key in arguments}
    with _quiet(transformers):
        config = _config(transformers, name, options)
        known = [*config.to_dict(), *config.attribute_map, "task", *IMPLEMENTATIONS]
        if strange := [key for key in changes if key not in known]:
            raise unknown(f"{config.model_type} config field", strange[0], known)
        task = choose(config, arguments.get("task"), options.pretrained)
        auto = TASKS[task]["auto"]
        torch.default_generator.manual_seed(options.seed)
        with _explained(name):
            if options.pretrained:
                keywords |= changes | remote
                model = getattr(transformers, auto).from_pretrained(name, **keywords)
                return Built(
                    model, f"{auto}.from_pretrained({_spelt(keywords, name)})", name, imports={auto: "transformers"}
                )
            fields = small_fields(config, sizes) | (_as_decoder(config) if task == "causal" else {})
            fields = merged(fields, {config.attribute_map.get(key, key): value for key, value in changes.items()})
            small = type(config)(**deepcopy(fields))
            with Budget():
                model = getattr(transformers, auto).from_config(small, **keywords, **remote)
    if type(config).__module__.startswith("transformers."):
        made = f"AutoConfig.for_model({_spelt(fields, config.model_type)})"
    else:
        made = f"type(AutoConfig.from_pretrained({_spelt(remote, name)}))({_spelt(fields)})"
    keywords |= remote if options.trust_remote_code else {}
    text = f"{auto}.from_config({', '.join(filter(None, [made, _spelt(keywords)]))})"
    return Built(model, text, type(model).__name__, imports=dict.fromkeys((auto, "AutoConfig"), "transformers"))


def _config(transformers: Any, name: str, options: Options) -> Any:
    if name in transformers.CONFIG_MAPPING and not (Path(name) / "config.json").is_file():
        if options.pretrained:
            raise NoVerdict(f"hf:{name} is a model type, which has no weights. Name a hub id or a folder instead.")
        with _explained(name):
            return transformers.AutoConfig.for_model(name, **deepcopy(RULES["start"].get(name, {})))
    if Path(name).is_dir() and not (Path(name) / "config.json").is_file():
        raise NoVerdict(f"the folder {name} holds no config.json. Name the folder that save_pretrained wrote.")
    try:
        return transformers.AutoConfig.from_pretrained(name, trust_remote_code=options.trust_remote_code)
    except Exception as error:
        if "trust_remote_code" in str(error):
            raise NoVerdict(
                f"hf:{name} needs the code in its own repository. Read that code, then allow it with --trust-remote-code."
            ) from None
        advice = "Give a model type such as hf:llama, a folder, or a hub id that you can reach (`hf auth login`)."
        if "/" not in name and not Path(name).exists():
            advice = (
                f"{unknown('model type', name, transformers.CONFIG_MAPPING.keys())}".partition(". ")[2][:200] or advice
            )
        raise NoVerdict(f"no config could be read for hf:{name}: {_gist(error)}. {advice}") from None


def _as_decoder(config: Any) -> dict[str, Any]:
    return {name: value for name, value in LIBRARY["decoder"].items() if name in vars(config)}


def _spelt(keywords: dict[str, Any], *leading: str) -> str:
    """Arguments as source. Names from a config.json are anyone's text, so only identifiers are written bare."""
    bare = {name: value for name, value in keywords.items() if name.isidentifier() and not iskeyword(name)}
    others = {name: value for name, value in keywords.items() if name not in bare}
    words = [*map(repr, leading), *(f"{name}={_literal(value)}" for name, value in bare.items())]
    return ", ".join(words + [f"**{_literal(others)}"] * bool(others))


def _literal(value: Any) -> str:
    """`repr`, but for infinity, which has no literal."""
    return re.sub(r"(?<![\w'\"])inf(?![\w'\"])", "1e999", repr(value))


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
