"""What the fields of a config state about its model. hf.toml says which fields those are."""

from typing import Any

from ...data.catalogue import read_table
from .tasks import offered

LIBRARY: dict[str, Any] = read_table("hf.toml")
Fields = dict[str, Any]


def stored_name(config: Any, name: str) -> str:
    """The name under which a config keeps a field: GPT-2's `hidden_size` is `n_embd`."""
    return config.attribute_map.get(name, name)


def stated_facts(config: Any, reads_images: bool) -> dict[str, Any]:
    """Its sizes and other numbers, by role."""
    fields = config.to_dict()
    names_by_role = LIBRARY["facts"] | (LIBRARY["image_facts"] if reads_images else {})
    facts = {}
    for role, names in names_by_role.items():
        values = [fields.get(stored_name(config, name)) for name in names]
        if numbers := [value for value in values if type(value) in (int, float)]:
            facts[role] = numbers[0]
    layer_types = fields.get("layer_types")
    if layer_types and not any("sliding" in layer_type for layer_type in layer_types):
        facts.pop("window", None)
    rope = fields.get("rope_parameters") or {}
    if "rope_theta" in rope:
        facts["base"] = rope["rope_theta"]
        facts["stretched"] = rope.get("rope_type", "default") != "default"
    return facts


def stated_scale(config: Any) -> float | str | None:
    """The factor on q.k: "free" where it is more than one number, and None where the config says nothing."""
    fields = vars(config)
    if fields.get("scale_attn_by_inverse_layer_idx") or _rope_types(fields) & set(LIBRARY["rescaling_rope"]):
        return "free"
    if fields.get("scale_attn_weights") is False:
        return 1.0
    for name, power in LIBRARY["scale"].items():
        if fields.get(name):
            return float(fields[name] ** power)
    return None


def _rope_types(fields: Fields) -> set[str | None]:
    """A config has one set of rotary parameters, or one for each type of layer."""
    rope = fields.get("rope_parameters") or {}
    return {parameters.get("rope_type") for parameters in (rope, *rope.values()) if isinstance(parameters, dict)}


def states_causal(config: Any, task: str, takes_cache: bool) -> bool:
    """Whether a model of one stack is meant to hide the future, under this head."""
    fields = vars(config.get_text_config())
    if any(fields.get(name) in values for name, values in LIBRARY["bidirectional"].items()):
        return False
    tasks = offered(config)
    if task == "base" and tasks.keys() <= {"base"}:  # no head tells, as in most models of text and images
        return takes_cache or config.model_type in LIBRARY["causal_without_cache"]
    lone_decoder = task == "causal" and "seq2seq" in tasks  # such as BART's, which is causal whatever its config
    if "masked" in tasks and not lone_decoder:  # such as BERT, which a field makes an encoder or a decoder
        return any(fields.get(name) == value for name, value in LIBRARY["decoder"].items())
    return task != "base" or "causal" in tasks or (takes_cache and "seq2seq" in tasks)


def decoder_fields(config: Any) -> Fields:
    """The fields that make a decoder of a model that can be either."""
    return {name: value for name, value in LIBRARY["decoder"].items() if name in vars(config)}
