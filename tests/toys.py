"""Small models with meaningless inner names, put together from parts that a test can swap."""

import torch
from torch import nn
from torch.nn import functional

from spec_transformer import check

WIDTH, HEADS, VOCABULARY, LONGEST = 48, 4, 59, 80


def report_of(target, **options):
    (report,) = check(target, effort="quick", **options).targets
    return report


def having(status, target, **options):
    return {result.id for result in report_of(target, **options).results if result.status == status}


def headlines(target, **options):
    """The failures that no other explains. A target with no verdict is a mistake in the test."""
    report = report_of(target, **options)
    assert report.verdict != "error", [report.error, *(r.reason for r in report.results if r.status == "error")]
    return [result.id for result in report.results if result.status == "fail" and not result.follows]


def split(x):
    return x.unflatten(-1, (HEADS, -1)).transpose(1, 2)


def looking_back(q, k, v):
    return functional.scaled_dot_product_attention(q, k, v, is_causal=True)


def looking_around(q, k, v):
    return functional.scaled_dot_product_attention(q, k, v)


class Mixer(nn.Module):
    def __init__(self, attend=looking_back, project=nn.Linear):
        super().__init__()
        self.attend, self.a, self.b = attend, project(WIDTH, 3 * WIDTH), project(WIDTH, WIDTH)

    def forward(self, x, **given):
        q, k, v = map(split, self.a(x).chunk(3, -1))
        return self.b(self.attend(q, k, v, **given).transpose(1, 2).flatten(2))


class Unit(nn.Module):
    def __init__(self, mixer=Mixer, norm=nn.LayerNorm, activation=nn.GELU):
        super().__init__()
        self.a, self.b, self.c = norm(WIDTH), mixer(), norm(WIDTH)
        self.d = Pair(activation())

    def forward(self, x, **given):
        x = x + self.b(self.a(x), **given)
        return x + self.d(self.c(x))


class Pair(nn.Module):
    def __init__(self, between):
        super().__init__()
        self.a, self.between, self.b = nn.Linear(WIDTH, 2 * WIDTH), between, nn.Linear(2 * WIDTH, WIDTH)

    def forward(self, x):
        return self.b(self.between(self.a(x)))


class Network(nn.Module):
    def __init__(self, unit=Unit, rows=LONGEST):
        super().__init__()
        self.max_len = LONGEST
        self.words, self.positions = nn.Embedding(VOCABULARY, WIDTH), nn.Embedding(rows, WIDTH)
        self.units, self.last = nn.ModuleList([unit(), unit()]), nn.Linear(WIDTH, VOCABULARY)

    def embed(self, ids, start=0):
        return self.words(ids) + self.positions(torch.arange(start, start + ids.size(1)))

    def forward(self, ids):
        x = self.embed(ids)
        for unit in self.units:
            x = unit(x)
        return self.last(x)


def unit_with(attend):
    return lambda: Unit(lambda: Mixer(attend))
