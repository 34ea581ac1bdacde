"""Everything that is known about Hugging Face's transformers."""

from typing import Any

from ..data.errors import NoVerdict
from ..data.profile import Entry
from ..data.request import Options
from .build import Built
from .sizes import Sizes

PARAMETERS = (
    "input_ids",
    "attention_mask",
    "decoder_input_ids",
    "decoder_attention_mask",
    "labels",
    "past_key_values",
    "use_cache",
)


def build(name: str, arguments: dict[str, Any], options: Options, sizes: Sizes) -> Built:
    try:
        import transformers as tf
    except ImportError:
        raise NoVerdict("hf: targets need transformers. Install this project with its [hf] extra.") from None
    tf.logging.set_verbosity_error()
    remote = {"trust_remote_code": options.trust_remote_code}
    config = (
        tf.AutoConfig.for_model(name) if name in tf.CONFIG_MAPPING else tf.AutoConfig.from_pretrained(name, **remote)
    )
    small = {
        "hidden_size": sizes.width,
        "num_attention_heads": sizes.heads,
        "num_key_value_heads": sizes.kv_heads,
        "num_hidden_layers": sizes.depth,
        "num_decoder_layers": sizes.depth,
        "intermediate_size": sizes.ff,
        "d_ff": sizes.ff,
        "vocab_size": sizes.vocab,
        "head_dim": sizes.head_width,
        "d_kv": sizes.head_width,
    }
    for key, value in {**small, **arguments}.items():
        if getattr(config, key, None) is not None:
            setattr(config, key, value)
    auto = (
        tf.AutoModelForSeq2SeqLM
        if config.is_encoder_decoder
        else tf.AutoModelForMaskedLM
        if type(config) in tf.MODEL_FOR_MASKED_LM_MAPPING
        else tf.AutoModelForCausalLM
    )
    model = auto.from_config(config, **remote)
    causal = auto is not tf.AutoModelForMaskedLM
    entries = {
        "kind": "model",
        "layout": "BTD",
        "input": "tokens",
        "pad_id": False,
        "mask.attention_mask": "1=keep",
        "mask_shape.attention_mask": "BK",
    }
    if config.is_encoder_decoder:
        entries |= {"mask.decoder_attention_mask": "1=keep", "mask_shape.decoder_attention_mask": "BK"}
    known = {key: Entry(value, "known") for key, value in entries.items()} | {"causal": Entry(causal, "config")}
    if not causal:
        known["cache"] = Entry(False, "known")
    facts = {"heads": sizes.heads}
    return Built(model, type(model).__name__, type(model).__name__, facts, entries=known, only=PARAMETERS)


def recognise(built: Built) -> Built:
    return built
