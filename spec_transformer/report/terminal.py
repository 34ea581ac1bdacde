"""The report as a terminal shows it."""

import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ..data.results import Report, Result, TargetReport
from . import describe
from .text import visible

COLOURS = {"pass": "1;32", "fail": "1;31", "error": "1;33", "xfail": "33", "skip": "2", "name": "1"}


@dataclass(frozen=True)
class Terminal:
    """Renders text. `verbose` lists every check, not only the problems."""

    width: int = 110
    colour: bool = False
    verbose: bool = False

    def report(self, report: Report) -> str:
        return "\n".join([*map(self.target, report.targets), self.summary(report)])

    def target(self, target: TargetReport) -> str:
        """One target's profile, notes and problems, and a blank line."""
        lines = ["   ".join(filter(None, [self.paint(target.target, "name"), visible(target.kind)]))]
        if target.built:
            lines += self.wrap(f"built as {target.built}")
        entries = {key: entry for key, entry in target.profile.items() if key != "kind"}
        lines += self._flow(f"{key}: {describe.value_text(e.value)} ({e.origin})" for key, e in entries.items())
        for note in target.notes:
            lines += ["", *self._labelled("NOTE", "error", note)]
        if self.verbose and target.results:
            lines += ["", *map(self._row, target.results)]
        for result, followers in describe.headlines(target):
            lines += ["", *self._problem(result, followers)]
        if error := describe.no_verdict(target):
            lines += ["", *self._labelled("ERROR", "error", error)]
        return "\n".join([*lines, ""])

    def summary(self, report: Report) -> str:
        """The run's notes, each target's verdict if there are several, and the counts."""
        lines = [line for note in report.notes for line in (*self._labelled("NOTE", "error", note), "")]
        if len(report.targets) > 1:
            for target in report.targets:
                verdict = self.paint(f"{target.verdict.upper():5}", target.verdict)
                lines.append(f"{verdict} {visible(target.target)}   {describe.tally([target])}")
            lines.append("")
        return "\n".join(
            [*lines, f"{self.paint(describe.tally(report.targets), report.verdict)}   {report.seconds:.1f} s"]
        )

    def paint(self, text: str, role: str) -> str:
        return f"\x1b[{COLOURS[role]}m{visible(text)}\x1b[0m" if self.colour else visible(text)

    def wrap(self, text: str, first: str = "  ", rest: str = "  ") -> list[str]:
        """Fill prose to the width. Indented lines and `commands` are left whole, so that they can be copied."""
        lines: list[str] = []
        for line in visible(text, lines=True).split("\n"):
            indent = rest if lines else first
            if line.startswith(" ") or not line:
                lines.append(f"{indent}{line}".rstrip())
                continue
            spans = line.split("`")
            spans[1::2] = [span.replace(" ", "\0") for span in spans[1::2]]
            wrapper = textwrap.TextWrapper(self.width, indent, rest, break_long_words=False, break_on_hyphens=False)
            lines += [filled.replace("\0", " ") for filled in wrapper.wrap("`".join(spans))]
        return lines

    def _labelled(self, label: str, role: str, text: str) -> list[str]:
        first, *rest = self.wrap(text, first=f"{label} ")
        return [self.paint(label, role) + first.removeprefix(label), *rest]

    def _problem(self, result: Result, followers: list[Result]) -> Iterator[str]:
        title = self.paint(f"{result.status.upper()} {result.id}", result.status)
        yield f"{title}   {visible(describe.place(result))}".rstrip()
        for sentence in describe.sentences(result):
            yield from self.wrap(sentence)
        if result.picture and result.status == "fail":
            yield from (f"  {visible(line)}" for line in describe.drawing(result.picture))
        if followers:
            yield from self.wrap(describe.also(followers), rest="    ")
        if result.replay and result.status != "xfail":
            yield f"  Replay: {visible(result.replay)}"

    def _row(self, result: Result) -> str:
        detail = {"skip": result.reason, "pass": f"{result.cases} case{'s' * (result.cases != 1)}"}.get(
            result.status, ""
        )
        return f"  {self.paint(f'{result.status:5}', result.status)} {visible(result.id):27} {visible(detail)}".rstrip()

    def _flow(self, items: Iterable[str]) -> list[str]:
        """As many whole items to a line as fit."""
        lines: list[str] = []
        for item in map(visible, items):
            if lines and len(lines[-1]) + 3 + len(item) <= self.width:
                lines[-1] += f"   {item}"
            else:
                lines.append(f"  {item}")
        return lines
