"""hf: targets, and live transformers models. Nothing here needs a network."""

import json

import pytest
import torch
import transformers
from safetensors.torch import save_file

import spec_transformer
from spec_transformer.data.errors import NoVerdict
from spec_transformer.data.request import Options
from spec_transformer.discover import hf
from spec_transformer.discover.construct import Built
from spec_transformer.discover.hf.layers import Layers
from spec_transformer.discover.hf.shrink import RULES
from spec_transformer.discover.sizes import Sizes

TINY = {"vocab_size": 40, "hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 24}


def build(name, options=None, **arguments):
    return hf.recognise(hf.build(str(name), arguments, options or Options(), Sizes()))


def shapes(model):
    return {name: weight.shape for name, weight in model.named_parameters()}


def test_a_huge_config_is_built_small_and_keeps_its_groups(tmp_path):
    huge = {"hidden_size": 8192, "num_hidden_layers": 80, "num_attention_heads": 64, "num_key_value_heads": 8}
    transformers.LlamaConfig(**huge, pad_token_id=31999, rms_norm_eps=1e-3).save_pretrained(tmp_path)
    built = build(tmp_path)
    assert built.obj.num_parameters() < 200_000
    assert (built.facts["heads"], built.facts["kv_heads"], built.obj.config.rms_norm_eps) == (4, 2, 1e-3)
    assert built.obj(torch.tensor([[5, 6]])).logits.shape == (1, 2, 101)


def test_shrinking_keeps_each_kind_of_layer_and_a_window_to_cross():
    built = build("gemma3_text")
    assert built.obj.config.layer_types == ["sliding_attention", "full_attention"]
    assert built.facts["window"] == 4
    assert built.entries["scale"].value == built.obj.config.query_pre_attn_scalar**-0.5


def test_kept_layers_are_numbered_anew():
    fields = {"num_hidden_layers": 6, "layer_types": ["a", "a", "a", "b", "a", "a"], "moe_layers": [5]}
    kept = Layers.read(fields, RULES["layers"]).thinned(least=2)
    assert (kept.count, kept.settings, kept.indices) == (3, {"layer_types": ["a", "b", "a"]}, {"moe_layers": [2]})


@pytest.mark.parametrize("kind", ["llama", "t5", "mamba2", "gemma3"])
def test_the_text_rebuilds_the_model(kind):
    built = build(kind, attn_implementation="eager")
    again = eval(built.text, {name: getattr(transformers, name) for name in built.imports})
    assert shapes(again) == shapes(built.obj)
    assert again.config.to_json_string() == built.obj.config.to_json_string()
    assert again.config._attn_implementation == "eager"


def test_arguments_choose_fields_and_the_task():
    masked = build("bert")
    assert (masked.entries["causal"].value, masked.entries["loss_shift"].value) == (False, 0)
    causal = build("bert", task="causal", num_hidden_layers=3)
    assert (causal.entries["causal"].value, causal.entries["loss_shift"].value) == (True, 1)
    assert len(causal.obj.bert.encoder.layer) == 3


def test_pretrained_loads_the_saved_weights(tmp_path):
    saved = transformers.LlamaForCausalLM(transformers.LlamaConfig(**TINY))
    saved.save_pretrained(tmp_path)
    assert torch.equal(build(tmp_path, Options(pretrained=True)).obj.lm_head.weight, saved.lm_head.weight)


def test_pretrained_refuses_a_checkpoint_whose_weights_would_be_random(tmp_path):
    saved = transformers.LlamaForCausalLM(transformers.LlamaConfig(**TINY))
    saved.config.save_pretrained(tmp_path)
    save_file({f"module.{name}": weight for name, weight in saved.state_dict().items()}, tmp_path / "model.safetensors")
    with pytest.raises(NoVerdict, match="lacks 12 of the 12 weights"):
        build(tmp_path, Options(pretrained=True))


def test_a_folder_may_be_named_from_home(tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    transformers.LlamaConfig(rms_norm_eps=1e-3).save_pretrained(tmp_path / "my model")
    assert build("~/my model").obj.config.rms_norm_eps == 1e-3


def test_remote_code_runs_only_when_trusted(tmp_path, monkeypatch):
    monkeypatch.setattr(transformers.dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "modules"))
    monkeypatch.syspath_prepend(tmp_path / "modules")
    folder, marker = tmp_path / "own", tmp_path / "ran"
    folder.mkdir()
    (folder / "own.py").write_text(
        "from transformers import LlamaConfig, LlamaForCausalLM\n"
        f"open({str(marker)!r}, 'w').close()\n"
        "class OwnConfig(LlamaConfig):\n    model_type = 'own'\n"
        "class OwnModel(LlamaForCausalLM):\n    config_class = OwnConfig\n"
    )
    classes = {"AutoConfig": "own.OwnConfig", "AutoModelForCausalLM": "own.OwnModel"}
    (folder / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": classes}))
    with pytest.raises(NoVerdict, match="--trust-remote-code"):
        build(folder)
    assert not marker.exists()
    built = build(folder, Options(trust_remote_code=True))
    assert (type(built.obj).__name__, built.entries["causal"].value, marker.exists()) == ("OwnModel", True, True)


@pytest.mark.parametrize(
    ("name", "options", "arguments", "message"),
    [
        ("", None, {}, "needs a name"),
        ("./nowhere", None, {}, "there is no folder"),
        ("llama", Options(pretrained=True), {}, "has no weights"),
        ("llama", None, {"hiden_size": 8}, "Did you mean 'hidden_size'"),
        ("llama", None, {"task": "masked"}, "Its tasks are: causal, base"),
        ("llama", None, {"task": "casual"}, "Did you mean 'causal'"),
        ("llama", None, {"hidden_act": "none"}, "could not be built.*--arg"),
        ("llama", None, {"vocab_size": 10**8}, "would allocate"),
    ],
)
def test_bad_requests_say_what_to_do(name, options, arguments, message):
    with pytest.raises(NoVerdict, match=message):
        build(name, options, **arguments)


def test_a_folder_without_a_readable_config_is_refused(tmp_path):
    with pytest.raises(NoVerdict, match=r"holds no config\.json"):
        build(tmp_path)
    (tmp_path / "config.json").write_text("{")
    with pytest.raises(NoVerdict, match="no config could be read"):
        build(tmp_path)


def test_a_live_model_gets_the_conventions():
    report = spec_transformer.check(transformers.LlamaModel(transformers.LlamaConfig(**TINY)), only=["causal", "cache"])
    assert report.targets[0].profile["mask.attention_mask"].origin == "known"
    assert {result.status for result in report.targets[0].results} == {"pass"}


@pytest.mark.parametrize("model_type", ["clip_text_model", "qwen2_5_vl"])
def test_a_decoder_without_a_language_head_is_not_taken_for_an_encoder(model_type):
    report = spec_transformer.check(f"hf:{model_type}", only=["causal", "attention.reaches-all"], effort="quick")
    assert {result.status for result in report.targets[0].results} == {"pass"}


def test_a_classifier_that_looks_for_the_pad_id_is_not_blamed_for_it():
    model = transformers.LlamaForSequenceClassification(transformers.LlamaConfig(**TINY, pad_token_id=0))
    report = spec_transformer.check(model, only=["mask.zero-weight", "causal.no-leak"], effort="quick")
    statuses = {result.id: result.status for result in report.targets[0].results}
    assert statuses == {"mask.zero-weight": "skip", "causal.no-leak": "pass"}


@pytest.mark.parametrize("model_type", ["mbart", "plbart"])
@pytest.mark.parametrize(("task", "status"), [("causal", "pass"), ("seq2seq", "skip")])
def test_only_the_class_that_rolls_its_labels_is_exempt_from_the_shift(model_type, task, status):
    report = spec_transformer.check(f"hf:{model_type}", arguments={"task": task}, only="loss.shift", effort="quick")
    assert [result.status for result in report.targets[0].results] == [status]


def test_a_subclass_with_its_own_forward_does_not():
    class Own(transformers.LlamaModel):
        def forward(self, input_ids, hide=None):
            return super().forward(input_ids, attention_mask=None if hide is None else ~hide)

    assert hf.recognise(Built(Own(transformers.LlamaConfig(**TINY)), "", "Own")).only is None
