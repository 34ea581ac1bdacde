"""Small models of the transformers library. A fault is patched in before the model is returned."""

import transformers

SIZES = {"vocab_size": 64, "hidden_size": 48, "num_attention_heads": 4, "intermediate_size": 80, "num_hidden_layers": 2}


def llama():
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**SIZES, num_key_value_heads=2))
    return model.eval()  # llama


def bert():
    model = transformers.BertForMaskedLM(transformers.BertConfig(**SIZES))
    return model.eval()  # bert
