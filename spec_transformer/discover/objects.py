"""From a target to the objects that may stand for it."""

from collections.abc import Iterator
from typing import Any

import torch

from ..data.errors import NoVerdict
from ..data.request import Options, Target
from ..subject.modules import duplicate, type_name
from . import hf, kinds, load
from .build import Built, TooLarge, builders, construct
from .sizes import Sizes


def builds(target: Target, options: Options, live: object, sizes: Sizes) -> Iterator[Built | NoVerdict]:
    if live is None and target.name.startswith("hf:"):
        yield hf.build(target.name[3:], target.arguments, options, sizes)
        return
    obj, name = live, type_name(live)
    if live is None:
        source, attribute = load.split(target.name)
        if attribute is None:
            raise NoVerdict(f"{target.name} names a whole file. Name one thing in it, as in {target.name}:Name.")
        obj, name = load.lookup(load.import_source(source), attribute), attribute
    if not callable(obj):
        raise kinds.not_a_transformer(name, f"it is a {type(obj).__name__}, which cannot be called")
    if not kinds.is_factory(obj):
        if target.arguments:
            raise NoVerdict(
                f"{name} is not built here, so it takes no arguments. Leave out {', '.join(target.arguments)}."
            )
        yield Built(obj, name, name.rpartition(".")[2], imports={name.partition(".")[0]: ""}, owned=False)
        return
    for builder in builders(obj, sizes, target.arguments):
        torch.default_generator.manual_seed(options.seed)
        try:
            built = construct(obj, builder, limited=not options.pretrained)
        except TooLarge as error:
            yield NoVerdict(f"{name}: {error}")
        except NoVerdict as error:
            yield error
        except Exception as error:
            yield NoVerdict(
                f"{name} could not be built: {type(error).__name__}: {error}. Give the arguments that it needs with "
                "--arg NAME=VALUE, or point at a function without arguments that returns it built."
            )
        else:
            if not callable(built.obj):
                raise kinds.not_a_transformer(name, f"it gives a {type(built.obj).__name__}, which cannot be called")
            yield built


def copied(built: Built) -> Any:
    try:
        return duplicate(built.obj, share_weights=False)
    except Exception as error:
        raise NoVerdict(
            f"{built.name} cannot be copied ({type(error).__name__}: {error}), and checks never touch the original. "
            "Pass its class, or give it a __deepcopy__ method."
        ) from error
