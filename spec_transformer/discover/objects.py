"""From a target to the objects that may stand for it."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from types import ModuleType
from typing import Any

import torch

from ..data.errors import NoVerdict
from ..data.request import Options, Target
from ..data.text import described
from ..subject.code import raised_at
from ..subject.copies import duplicate
from ..subject.modules import type_name
from . import hf, kinds, load
from .construct import Builder, Built, TooLarge, builders, construct
from .sizes import Sizes
from .survey import survey


def builds(target: Target, options: Options, live: object, sizes: Sizes) -> Iterator[Built | NoVerdict]:
    """Each way to build it, best first, or the reason why that way failed."""
    if live is not None:
        yield from _builds(live, type_name(live), target, options, sizes)
    elif target.name.startswith("hf:"):
        yield hf.build(target.name.removeprefix("hf:"), target.arguments, options, replace(sizes, own_head_width=None))
    else:
        source, name = load.split(target.name)
        if name is None:
            raise _unnamed(source, load.import_definitions(source)[0])
        with torch.enable_grad():  # which also takes back the file's own switch
            module, obj = load.import_target(source, name)
        if options.pretrained and load.RECORD.failures:
            raise NoVerdict(f"its own weights are asked for, and {load.RECORD.failures[0]} Mend that line.")
        for built in _builds(obj, name, target, options, sizes):
            yield replace(built, module=module, notes=tuple(load.RECORD.notes)) if isinstance(built, Built) else built


def _unnamed(source: str, module: ModuleType) -> NoVerdict:
    contents = survey(module)
    if names := [*contents.left_out, *contents.targets]:
        return NoVerdict(f"{source} names a whole file. Name one thing in it, as in {source}:{names[-1]}.")
    if hasattr(module, "__path__"):
        return NoVerdict(f"{source} is a folder. Name a file in it, or run `spec-transformer init {source}`.")
    return NoVerdict(f"no Transformer code was found in {source}. Name it, as in {source}:Name.")


def _builds(obj: Any, name: str, target: Target, options: Options, sizes: Sizes) -> Iterator[Built | NoVerdict]:
    if not callable(obj):
        raise kinds.not_a_transformer(name, f"it is a {type(obj).__name__}, which cannot be called")
    if kinds.is_factory(obj):
        yield from (_construct(obj, name, builder, options) for builder in builders(obj, sizes, target.arguments))
    elif target.arguments:
        given = ", ".join(f"{key}={value!r}" for key, value in target.arguments.items())
        raise NoVerdict(
            f"--arg is for constructors, and {name} is not built here. Leave out {', '.join(target.arguments)}, or "
            f"point at a copy with its arguments fixed, such as functools.partial({name}, {given})."
        )
    else:
        yield Built(obj, name, name.rpartition(".")[2], imports={name.partition(".")[0]: ""}, owned=False)


def _construct(maker: Any, name: str, builder: Builder, options: Options) -> Built | NoVerdict:
    torch.default_generator.manual_seed(options.seed)
    try:
        with load.diverting_writes() if load.RECORD.roots else nullcontext():
            built = construct(maker, builder, limited=not options.pretrained)
    except TooLarge as error:
        return NoVerdict(f"{name}: {error}")
    except NoVerdict as error:
        return error
    except ModuleNotFoundError as error:
        return NoVerdict(load.not_installed(error, name))
    except Exception as error:
        return NoVerdict(
            f"{name} could not be built: {described(error)}{raised_at(error)}. Give the arguments that it needs with "
            "--arg NAME=VALUE, or point at a function without arguments that returns it built."
        )
    if not callable(built.obj):
        raise kinds.not_a_transformer(name, f"it gives a {type(built.obj).__name__}, which cannot be called")
    return built


def copied(built: Built) -> Any:
    try:
        return duplicate(built.obj, share_weights=False)
    except Exception as error:
        raise NoVerdict(
            f"{built.name} cannot be copied ({type(error).__name__}: {error}), and checks never touch the original. "
            "Pass its class, or give it a __deepcopy__ method."
        ) from error
