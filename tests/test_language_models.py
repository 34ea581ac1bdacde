"""A language model: whether it may see the future, how its cache is driven, and where it must not crash."""

import pytest
import torch
from torch import nn
from torch.nn import functional
from toys import HEADS, LONGEST, WIDTH, Network, having, headlines, looking_around, looking_back, report_of, unit_with


def cross_entropy(logits, labels, shift):
    return functional.cross_entropy(logits[:, : logits.size(1) - shift].flatten(0, 1), labels[:, shift:].flatten())


class Scoring(Network):
    shift = 1

    def forward(self, ids, labels=None):
        logits = super().forward(ids)
        return logits if labels is None else (logits, cross_entropy(logits, labels, self.shift))


class Storing(Network):
    def forward(self, ids, labels=None):
        logits = super().forward(ids)
        self.kept = None if labels is None else cross_entropy(logits, labels, 1)
        return logits


class Continuing(Network):
    def more(self, ids):
        return torch.cat([ids, self(ids)[:, -1].softmax(-1).multinomial(1)], 1)


class Training(Network):
    def objective(self, ids):
        return functional.cross_entropy(self(ids[:, :-1]).mT, ids[:, 1:])


class Forgetful(Network):
    def forward(self, ids):
        torch.full((ids.size(1), ids.size(1)), -torch.inf).triu(1)
        return super().forward(ids)


@pytest.mark.parametrize(
    ("model", "evidence"),
    [(Scoring, "loss"), (Storing, "loss"), (Training, "loss"), (Continuing, "`more`"), (Forgetful, "causal mask")],
)
def test_seeing_the_future_fails_on_the_evidence_of_the_code(model, evidence):
    assert headlines(model(unit_with(looking_around))) == ["causal.no-leak"]
    assert evidence in report_of(model(unit_with(looking_around)), only="causal").notes[0]
    assert headlines(model(unit_with(looking_around)), only=["causal", "norm"], causal=False) == []
    assert headlines(model()) == []


def test_with_no_evidence_there_is_no_verdict_and_one_message():
    report = report_of(Network(unit_with(looking_around)))
    (error,) = [result for result in report.results if result.status == "error" and not result.follows]
    assert report.verdict == "error"
    assert "causal=yes" in error.reason and "causal=no" in error.reason


def test_a_mask_token_shows_that_it_may_see_the_future():
    model = Network(unit_with(looking_around))
    model.mask_token_id = 3
    assert headlines(model) == []


def test_a_position_table_longer_than_the_vocabulary_does_not_hide_a_language_model():
    class Unnamed(nn.Module):
        def __init__(self):
            super().__init__()
            self.a, self.b = nn.Embedding(50, WIDTH), nn.Embedding(200, WIDTH)
            self.c, self.d = unit_with(looking_around)(), nn.Linear(WIDTH, 50)

        def forward(self, ids):
            return self.d(self.c(self.a(ids) + self.b.weight[: ids.size(1)]))

    assert "causal.no-leak" in having("error", Unnamed(), only="causal")


def test_a_loss_that_leaves_the_shift_to_its_caller_earns_no_pass_until_that_is_declared():
    model = type("Unshifted", (Scoring,), {"shift": 0})()
    assert "loss.shift" in [entry.what for entry in report_of(model, only="loss").unchecked]
    assert "loss.shift" not in having("pass", model, only="loss")
    assert "loss.shift" in having("pass", model, only="loss", declare={"loss_shift": 0})
    assert "loss.shift" in having("pass", Storing(), only="loss")


class Preallocating(Network):
    """It runs only after `setup_caches`, and then at one batch size."""

    def __init__(self, position=lambda input_pos: input_pos):
        super().__init__(unit_with(self.attend))
        self.position, self.stores = position, None

    def setup_caches(self, batch_size, max_len):
        self.stores = torch.zeros(2, 2, batch_size, HEADS, max_len, WIDTH // HEADS)

    @staticmethod
    def attend(q, k, v, store, at):
        store[0][:, :, at], store[1][:, :, at] = k, v
        return functional.scaled_dot_product_attention(q, *store, torch.arange(store.size(3)) <= at[:, None])

    @torch.no_grad()
    def forward(self, ids, input_pos=None):
        at = torch.arange(ids.size(1)) if input_pos is None else input_pos
        x = self.words(ids) + self.positions(self.position(at))
        for unit, store in zip(self.units, self.stores, strict=True):
            x = unit(x, store=store, at=at)
        return self.last(x)


def test_a_cache_that_is_set_up_first_is_driven():
    assert having("pass", Preallocating(), only="cache") == {"cache.matches-full", "cache.isolated"}
    assert headlines(Preallocating(lambda at: at - at[0])) == ["cache.matches-full"]


def test_a_cache_that_is_seen_and_not_driven_costs_the_verdict():
    class Stuck(Network):
        def setup_caches(self, allocator):
            allocator.reserve()

    assert "cache.matches-full" in having("error", Stuck())
    assert report_of(Stuck(), declare={"cache": False}).verdict == "pass"


class Predicting(Network):
    """It keeps its keys and values, and returns the logits of the last position."""

    def __init__(self, masks=True, continues=True, whole_without_cache=False):
        super().__init__(unit_with(self.attend))
        self.masks, self.continues, self.whole_without_cache = masks, continues, whole_without_cache

    @staticmethod
    def attend(q, k, v, kept, masks):
        kept[:] = [torch.cat(pair, 2) for pair in zip(kept, (k, v), strict=True)] if kept else (k, v)
        allowed = torch.ones(q.size(2), kept[0].size(2), dtype=torch.bool)
        return functional.scaled_dot_product_attention(
            q, *kept, allowed.tril(allowed.size(1) - len(allowed)) if masks else None
        )

    def forward(self, ids, cache=None):
        kept = {} if cache is None else cache
        x = self.embed(ids, kept[0][0].size(2) if kept and self.continues else 0)
        for index, unit in enumerate(self.units):
            x = unit(x, kept=kept.setdefault(index, []), masks=self.masks)
        return self.last(x if cache is None and self.whole_without_cache else x[:, -1])


@pytest.mark.parametrize("whole", [False, True])
def test_returning_the_last_logits_is_not_pooling(whole):
    correct = Predicting(whole_without_cache=whole)
    assert headlines(correct) == []
    assert having("pass", correct) >= {"causal.no-leak", "cache.matches-full"}
    assert headlines(Predicting(masks=False, whole_without_cache=whole)) == ["causal.no-leak"]
    assert headlines(Predicting(continues=False, whole_without_cache=whole)) == ["cache.matches-full"]


def test_a_crash_within_the_stated_length_fails_on_its_line():
    (result,) = report_of(Network(rows=LONGEST - 1), only="call").results
    assert (result.status, result.file.endswith("toys.py")) == ("fail", True)
    assert f"at length {LONGEST} it raises IndexError" in result.reason


class Limited(Network):
    def __init__(self, stated):
        super().__init__(unit_with(looking_back))
        self.stated = stated

    def forward(self, ids):
        assert ids.size(1) == LONGEST or not self.stated
        return self.last(self.units[1](self.units[0](self.words(ids) + self.positions.weight)))


def test_a_language_model_of_one_length_fails_unless_it_says_so():
    assert headlines(Limited(stated=False), only="call") == ["call.no-crash"]
    assert headlines(Limited(stated=True), only="call") == []


def test_a_crash_on_one_sample_fails():
    class Squeezing(Network):
        def embed(self, ids):
            return super().embed(ids).squeeze()

    assert "call.no-crash" in having("fail", Squeezing())


def test_rows_of_the_position_table_up_to_its_padding_row_are_not_promised():
    class Offset(Network):
        def __init__(self):
            super().__init__()
            self.positions = nn.Embedding(LONGEST, WIDTH, padding_idx=1)

        def embed(self, ids):
            return super().embed(ids, start=2)

    assert having("pass", Offset(), only="call") == {"call.no-crash"}
