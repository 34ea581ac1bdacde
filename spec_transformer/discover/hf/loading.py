"""From hf:NAME to a model: small and from its config alone, or with its real weights."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from difflib import get_close_matches
from http import HTTPStatus
from pathlib import Path
from typing import Any

import torch

from ...data.errors import NoVerdict, unknown
from ...data.request import Options
from ..construct import Budget, Built
from ..sizes import Sizes
from .fields import Fields, decoder_fields, stored_name
from .shrink import RULES, merged, small_fields
from .tasks import TASKS, choose_task

IMPLEMENTATIONS = ("attn_implementation", "experts_implementation")
RATE_LIMIT = "the hub answered 429, too many requests. Wait, set HF_TOKEN for a higher limit, or name a local folder."
LONGEST_GIST = 300  # characters of the library's error that are passed on


def build(name: str, arguments: dict[str, Any], options: Options, sizes: Sizes) -> Built:
    """`arguments` are fields of the config, `task`, and the choice of attention and expert kernels."""
    if name.startswith("~/"):  # no shell expands it behind hf:
        name = str(Path(name).expanduser())
    with _quiet_transformers() as transformers:
        config = _read_config(transformers, name, options)
        changes = _changed_fields(config, arguments)
        task = choose_task(config, arguments.get("task"), options.pretrained)
        auto_class = getattr(transformers, TASKS[task]["auto"])
        keywords = {key: arguments[key] for key in IMPLEMENTATIONS if key in arguments}
        if options.trust_remote_code or hasattr(config, "auto_map"):  # left unsaid, it would be asked on the terminal
            keywords["trust_remote_code"] = options.trust_remote_code
        torch.default_generator.manual_seed(options.seed)
        with _explaining_errors(name):
            if options.pretrained:
                return _pretrained(auto_class, name, changes | keywords)
            fields = small_fields(config, sizes)
            if task == "causal":
                fields |= decoder_fields(config)
            return _small(auto_class, config, merged(fields, changes), keywords)


def _read_config(transformers: Any, name: str, options: Options) -> Any:
    """A folder comes before a model type of the same name, and a model type before a hub id."""
    if not name:
        raise NoVerdict("hf: needs a name after it: a hub id, a local folder or a model type, as in hf:llama.")
    if Path(name, "config.json").is_file():
        return _saved_config(transformers, name, options)
    if name in transformers.CONFIG_MAPPING:
        if options.pretrained:
            raise NoVerdict(f"hf:{name} is a model type, which has no weights. Name a hub id or a folder instead.")
        with _explaining_errors(name):
            return transformers.AutoConfig.for_model(name, **deepcopy(RULES["start"].get(name, {})))
    if Path(name).is_dir():
        raise NoVerdict(f"the folder {name} holds no config.json. Name the folder that save_pretrained wrote.")
    if name.startswith((".", "/")) and not Path(name).exists():  # no hub id starts so
        raise NoVerdict(f"there is no folder {name}. Name the folder that save_pretrained wrote.")
    return _saved_config(transformers, name, options)


def _saved_config(transformers: Any, name: str, options: Options) -> Any:
    try:
        return transformers.AutoConfig.from_pretrained(name, trust_remote_code=options.trust_remote_code)
    except Exception as error:
        if "trust_remote_code" in str(error):
            raise NoVerdict(
                f"hf:{name} needs the code in its own repository. Read it, then allow it with --trust-remote-code."
            ) from None
        if _is_rate_limit(error):
            raise NoVerdict(f"hf:{name} could not be read: {RATE_LIMIT}") from None
        near_types = get_close_matches(name, transformers.CONFIG_MAPPING.keys(), n=1) or ["llama"]
        raise NoVerdict(
            f"no config could be read for hf:{name}: {_gist(error)}. Give a folder, a hub id that you can reach, or "
            f"a model type such as hf:{near_types[0]}."
        ) from None


def _changed_fields(config: Any, arguments: dict[str, Any]) -> Fields:
    """The arguments that are meant for the config. transformers would accept a misspelt one and ignore it."""
    fields = [*config.to_dict(), *config.attribute_map]
    others = ["task", *IMPLEMENTATIONS]
    for name in arguments:
        if name not in fields + others:
            raise unknown(f"{config.model_type} config field", name, fields + others)
    return {stored_name(config, name): value for name, value in arguments.items() if name not in others}


def _pretrained(auto_class: Any, name: str, keywords: dict[str, Any]) -> Built:
    model, loading = auto_class.from_pretrained(name, output_loading_info=True, **keywords)
    missing = sorted(loading["missing_keys"])
    if len(missing) > len(model.state_dict()) / 2:  # transformers draws these at random, and only logs it
        raise NoVerdict(
            f"its checkpoint lacks {len(missing)} of the {len(model.state_dict())} weights of {type(model).__name__}, "
            f"such as {missing[0]}. Save it with save_pretrained, or leave out --pretrained."
        )
    text = _call_text(f"{auto_class.__name__}.from_pretrained", repr(name), **keywords)
    return Built(model, text, type(model).__name__, imports={auto_class.__name__: "transformers"})


def _small(auto_class: Any, config: Any, fields: Fields, keywords: dict[str, Any]) -> Built:
    if "auto_map" in fields:  # it names files that lie where the config came from
        fields = fields | {"name_or_path": config.name_or_path}
    with Budget():
        model = auto_class.from_config(type(config)(**deepcopy(fields)), **keywords)
    text = _call_text(f"{auto_class.__name__}.from_config", _config_text(config, fields), **keywords)
    imports = {auto_class.__name__: "transformers", "AutoConfig": "transformers"}
    return Built(model, text, type(model).__name__, imports=imports)


def _config_text(config: Any, fields: Fields) -> str:
    """An expression for a config of the same class with these fields."""
    if type(config).__module__.startswith("transformers."):
        return _call_text("AutoConfig.for_model", repr(config.model_type), **fields)
    return _call_text(f"type(AutoConfig.from_pretrained({config.name_or_path!r}, trust_remote_code=True))", **fields)


def _call_text(function: str, /, *expressions: str, **keywords: Any) -> str:
    arguments = [*expressions, *(f"{name}={_literal(value)}" for name, value in keywords.items())]
    return f"{function}({', '.join(arguments)})"


def _literal(value: Any) -> str:
    """Infinity, which some configs hold, has no literal of its own."""
    return re.sub(r"(?<![\w'\"])inf(?![\w'\"])", "1e999", repr(value))


def _is_rate_limit(error: BaseException | None) -> bool:
    """Whether the hub answered 429. transformers wraps that in errors about connections and missing files."""
    while error is not None:
        if getattr(getattr(error, "response", None), "status_code", None) == HTTPStatus.TOO_MANY_REQUESTS:
            return True
        error = error.__cause__ or error.__context__
    return False


def _gist(error: Exception) -> str:
    message = " ".join(str(error).split())[:LONGEST_GIST]
    return f"{type(error).__name__}: {message.rstrip('.')}"


@contextmanager
def _explaining_errors(name: str) -> Iterator[None]:
    try:
        yield
    except NoVerdict as error:
        raise NoVerdict(f"hf:{name}: {error}") from None
    except Exception as error:
        if _is_rate_limit(error):
            raise NoVerdict(f"hf:{name} could not be loaded: {RATE_LIMIT}") from error
        raise NoVerdict(
            f"hf:{name} could not be built: {_gist(error)}. Set the config field at fault with --arg FIELD=VALUE."
        ) from error


@contextmanager
def _quiet_transformers() -> Iterator[Any]:
    """The library, with its warnings turned off for a while."""
    try:
        import transformers
    except ImportError:
        raise NoVerdict("hf: targets need transformers. Install this project with its [hf] extra.") from None
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    try:
        yield transformers
    finally:
        transformers.logging.set_verbosity(verbosity)
