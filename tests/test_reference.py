"""The reference against torch.nn.Transformer, and on a task that it has to learn."""

import itertools
import math

import pytest
import torch
from torch import nn

from spec_transformer import reference
from spec_transformer.reference import Transformer, look_ahead_mask, padding_mask, shift_right

PAD, START, END, WORDS = 0, 1, 2, 6
SOURCE = torch.tensor([[3, 4, 5, 6, 7], [8, 9, 3, PAD, PAD]])
DECODER_INPUT = torch.tensor([[START, 5, 4, 9], [START, 7, 8, 3]])


@pytest.fixture
def model():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        made = Transformer(11, d_model=24, heads=2, layers=2, d_ff=40).double().eval()
        for weight in made.parameters():
            weight.data += 0.1 * torch.randn_like(weight)  # no two norms are alike
    return made


def torch_twin(model):
    """torch's Transformer with the same weights, and without the last norms, which the paper does not have."""
    twin = nn.Transformer(24, 2, 2, 2, 40, batch_first=True, dtype=torch.float64).eval()
    twin.encoder.norm = twin.decoder.norm = None
    state = {}
    for stack in ("encoder", "decoder"):
        for i, layer in enumerate(getattr(model, stack)):
            weights = {"linear1": layer.feed_forward.w_1.state_dict(), "linear2": layer.feed_forward.w_2.state_dict()}
            for name, part in layer.named_children():
                if isinstance(part, reference.LayerNorm):
                    weights[name.replace("_", "")] = {"weight": part.gain, "bias": part.shift}
                elif isinstance(part, reference.MultiHeadAttention):
                    theirs = "self_attn" if name == "self_attention" else "multihead_attn"
                    weights[f"{theirs}.out_proj"] = part.w_o.state_dict()
                    weights[theirs] = {
                        f"in_proj_{kind}": torch.cat([getattr(w, kind) for w in (part.w_q, part.w_k, part.w_v)])
                        for kind in ("weight", "bias")
                    }
            state |= {f"{stack}.layers.{i}.{at}.{key}": w for at, own in weights.items() for key, w in own.items()}
    twin.load_state_dict(state)
    return twin


def test_it_matches_torch_in_float64(model):
    out = torch_twin(model)(
        model.embed(SOURCE),
        model.embed(DECODER_INPUT),
        tgt_mask=nn.Transformer.generate_square_subsequent_mask(4, dtype=torch.float64),
        src_key_padding_mask=SOURCE == PAD,
        memory_key_padding_mask=SOURCE == PAD,
    )
    torch.testing.assert_close(model(SOURCE, DECODER_INPUT), out @ model.embedding.weight.T, rtol=0, atol=1e-12)


def test_the_defaults_are_the_papers_base_model():
    model = Transformer(10)
    attention = model.decoder[0].cross_attention
    assert (len(model.encoder), len(model.decoder), model.encoder[0].feed_forward.w_1.out_features) == (6, 6, 2048)
    assert attention.split(torch.zeros(1, 3, 512)).shape == (1, 8, 3, 64)


def test_tokens_are_scaled_and_get_the_papers_sinusoids(model):
    waves = [(math.sin, math.cos)[i % 2](3 / 10000 ** (i // 2 * 2 / 24)) for i in range(24)]
    due = model.embedding.weight[6] * math.sqrt(24) + torch.tensor(waves, dtype=torch.float64)
    torch.testing.assert_close(model.embed(SOURCE)[0, 3], due)


def test_masks_and_the_shift():
    assert padding_mask(SOURCE, PAD)[1].tolist() == [[[True, True, True, False, False]]]
    assert look_ahead_mask(2, 4).int().tolist() == [[1, 1, 1, 0], [1, 1, 1, 1]]
    assert shift_right(torch.tensor([[5, 4, END]]), START).tolist() == [[START, 5, 4]]


def test_maps_are_distributions_over_exactly_the_allowed_keys(model):
    maps = {}
    assert torch.equal(model(SOURCE, DECODER_INPUT, maps=maps), model(SOURCE, DECODER_INPUT))
    kinds = {"encoder.{}.self": (5, 5), "decoder.{}.self": (4, 4), "decoder.{}.cross": (4, 5)}
    shapes = {name.format(i): (2, 2, *shape) for name, shape in kinds.items() for i in range(2)}
    assert {name: weights.shape for name, weights in maps.items()} == shapes
    for name, weights in maps.items():
        allowed = look_ahead_mask(4, 4) if weights.size(-1) == 4 else padding_mask(SOURCE, PAD)
        assert torch.equal(weights > 0, allowed.expand_as(weights)), name
        torch.testing.assert_close(weights.sum(-1), torch.ones_like(weights[..., 0]))


def test_the_loss_scores_each_real_token_from_those_before_it(model):
    target = torch.tensor([[5, 4, 9, END], [7, END, PAD, PAD]])
    logs = model(SOURCE, torch.tensor([[START, 5, 4, 9], [START, 7, END, PAD]])).log_softmax(-1)
    due = -logs.gather(-1, target[..., None])[target != PAD].mean()
    torch.testing.assert_close(model.loss(SOURCE, target), due)


def corpus():
    """Every sentence of two to four words. Its translation has other words, in the reverse order."""
    sentences = [words for length in (2, 3, 4) for words in itertools.product(range(3, 3 + WORDS), repeat=length)]
    source = [[*words, END] + [PAD] * (4 - len(words)) for words in sentences]
    target = [[*(word + WORDS for word in words[::-1]), END] + [PAD] * (4 - len(words)) for words in sentences]
    order = torch.randperm(len(sentences))
    return torch.tensor(source)[order], torch.tensor(target)[order]


def test_a_tiny_one_learns_to_translate_unseen_sentences():
    unseen, steps = 100, 500
    with torch.random.fork_rng():
        torch.manual_seed(0)
        source, target = corpus()
        model = Transformer(3 + 2 * WORDS, d_model=32, heads=4, layers=1, d_ff=64, dropout=0.0)
        optimiser = torch.optim.Adam(model.parameters(), betas=(0.9, 0.98))
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-2, total_steps=steps, cycle_momentum=False)
        rarity = 3.0 ** (source[unseen:] == PAD).sum(1)  # there are few short sentences
        for _ in range(steps):
            batch = unseen + torch.multinomial(rarity, 64)
            optimiser.zero_grad()
            model.loss(source[batch], target[batch]).backward()
            optimiser.step()
            schedule.step()
    for use_cache in (True, False):
        assert torch.equal(model.eval().greedy_decode(source[:unseen], 8, use_cache), target[:unseen])
