"""The report of `check` as a terminal shows it."""

from collections.abc import Iterator

from ..data.catalogue import CATALOGUE
from ..data.results import Report, Result, TargetReport
from . import describe
from .terminal import GAP, Terminal
from .text import visible

STATUS_WIDTH = len("error")
ID_WIDTH = max(map(len, CATALOGUE))
HINT = "`spec-transformer explain ID` describes a check, and `explain profile` what stands under a target's name."


def to_text(report: Report, screen: Terminal) -> str:
    transcript = Transcript(screen)
    return "\n".join([*map(transcript.target, report.targets), transcript.summary(report)])


class Transcript:
    """Renders one run piece by piece, as its targets finish. Unless verbose, it describes each fault only once."""

    def __init__(self, screen: Terminal) -> None:
        self._screen = screen
        self._faults = describe.Faults()

    def target(self, target: TargetReport) -> str:
        """One target's profile, notes and problems."""
        screen = self._screen
        paragraphs = [list(self._heading(target))]
        paragraphs += [screen.labelled("NOTE", note) for note in target.notes]
        if screen.verbose and target.results:
            paragraphs.append([self._row(result) for result in target.results])
        for result, followers in describe.headlines(target):
            paragraphs.append(list(self._problem(target, result, followers)))
        if error := describe.no_verdict(target):
            paragraphs.append(screen.labelled("ERROR", error))
        if target.coverage:
            paragraphs.append(list(self._not_checked(target)))
        return _join(paragraphs) + "\n"

    def summary(self, report: Report) -> str:
        """The run's notes, each target's verdict if there are several, and the counts."""
        screen = self._screen
        paragraphs = [screen.labelled("NOTE", note) for note in report.notes]
        if report.verdict == "fail":
            paragraphs.append(screen.wrap(HINT, first="", rest=""))
        if len(report.targets) > 1:
            paragraphs.append([self._verdict(target) for target in report.targets])
        counts = screen.paint(describe.tally(report.targets), report.verdict)
        paragraphs.append([f"{counts}{GAP}{report.seconds:.1f} s"])
        return _join(paragraphs)

    def _heading(self, target: TargetReport) -> Iterator[str]:
        title = [self._screen.paint(target.target, "name")]
        if target.kind:
            title.append(visible(target.kind))
        if target.verdict == "pass":  # any other verdict is spelt out below
            title.append(self._screen.paint("PASS", "pass"))
        yield GAP.join(title)
        if target.built:
            yield from self._screen.wrap(f"built as {target.built}")
        yield from self._screen.flow(
            f"{key}: {describe.value_text(entry.value)} ({entry.origin})"
            for key, entry in target.profile.items()
            if key != "kind"
        )

    def _not_checked(self, target: TargetReport) -> Iterator[str]:
        lines = describe.not_checked(target)
        yield "Not checked:" if lines else "Not checked: nothing that was seen."
        for line in lines:
            yield from self._screen.wrap(line, rest="    ")

    def _problem(self, target: TargetReport, result: Result, followers: list[Result]) -> Iterator[str]:
        screen = self._screen
        title = screen.paint(f"{result.status.upper()} {result.id}", result.status)
        yield f"{title}{GAP}{visible(describe.place(result))}".rstrip()
        earlier = self._faults.shown_before(target, result)
        if earlier and not screen.verbose:
            yield from screen.wrap(f"As in {earlier}, above.")
        else:
            yield from self._evidence(result, followers)
        if result.replay and result.status != "xfail":
            yield f"  Replay: {visible(result.replay)}"

    def _evidence(self, result: Result, followers: list[Result]) -> Iterator[str]:
        for sentence in describe.sentences(result):
            yield from self._screen.wrap(sentence)
        if result.picture and result.status == "fail":
            for line in describe.drawing(result.picture):
                yield f"  {visible(line)}"
        if followers:
            yield from self._screen.wrap(describe.also(followers), rest="    ")

    def _row(self, result: Result) -> str:
        """One line of the verbose list. A problem gets its details further down."""
        details = {"pass": describe.count(result.cases, "case"), "skip": result.reason}
        status = self._screen.paint(result.status.ljust(STATUS_WIDTH), result.status)
        return f"  {status} {visible(result.id):{ID_WIDTH}} {visible(details.get(result.status, ''))}".rstrip()

    def _verdict(self, target: TargetReport) -> str:
        verdict = self._screen.paint(target.verdict.upper().ljust(STATUS_WIDTH), target.verdict)
        return f"{verdict} {visible(target.target)}{GAP}{describe.tally([target])}"


def _join(paragraphs: list[list[str]]) -> str:
    return "\n\n".join("\n".join(lines) for lines in paragraphs)
