"""Made-up reports that use every field, for the tests of each format."""

from spec_transformer.data.profile import Entry, Profile
from spec_transformer.data.results import AttentionMap, Picture, Report, Result, TargetReport

HOSTILE = '<script>alert(1)</script>"\x1b[2J\x00\r\n::error::x ``` | %0A ]]> \u202e\udc80'


def failing_report():
    leak = Result(
        "causal.no-leak",
        "fail",
        part="blocks.1.attn",
        reason="Changing token 2 moved the output at position 1 by 0.31; rounding explains 4e-07.",
        cause="Every position sees exactly one token ahead.",
        cases=3,
        part_type="Attention",
        file="model.py",
        line=41,
        case="batch=1,length=3",
        picture=Picture("rows: outputs, columns: inputs", ["#..", "##.", "###"], ["#X.", "##X", "o##"]),
        arguments={"flash": False},
        replay="spec-transformer check model.py:GPT --only causal.no-leak --case batch=1,length=3 --arg flash=False",
    )
    results = [
        Result("attention.scale", "xfail", reason="Scores are not scaled.", waiver="folded into the weights"),
        leak,
        Result("causal.prefix", "fail", reason="A prefix differs.", follows=leak.id),
        Result("cache.matches-full", "skip", reason="It takes no cache."),
        Result("norm.statistics", "pass", cases=12),
        Result("loss.shift", "error", reason="The loss could not be read."),
    ]
    profile = Profile(causal=Entry(True, "name"), kind=Entry("model", "probed"))
    gpt = TargetReport("model.py:GPT", "model", "GPT(n_layer=2)", profile, results, notes=["It has no cache."])
    return Report([gpt, TargetReport("gone.py:Net", error="There is no file gone.py.")], ["A waiver is stale."])


def with_maps(report):
    weights = [[1 / (query + 1) if key <= query else 0.0 for key in range(8)] for query in range(8)]
    report.targets[0].maps = [AttentionMap("blocks.0.attn", [weights] * 5 + [[[float("nan")] * 8] * 8])]
    return report


def hostile_report():
    """HOSTILE wherever a user's text can stand."""
    text = dict.fromkeys(["part", "reason", "cause", "part_type", "file", "case", "replay", "waiver"], HOSTILE)
    picture = Picture(HOSTILE, [HOSTILE], [HOSTILE])
    results = [Result(HOSTILE, status, picture=picture, **text) for status in ("fail", "xfail", "skip", "error")]
    profile = Profile({HOSTILE: Entry(HOSTILE, "declared")})
    maps = [AttentionMap(HOSTILE, [[[1.0]]])]
    return Report([TargetReport(HOSTILE, HOSTILE, HOSTILE, profile, results, HOSTILE, [HOSTILE], maps)] * 2, [HOSTILE])
