"""JUnit XML: a suite for each target, and a test for each check. It keeps to Jenkins's schema, junit-10.xsd."""

from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from ..data.results import Report, Status, TargetReport
from . import describe
from .text import visible

OUTCOME_TAGS = {"fail": "failure", "error": "error", "skip": "skipped", "xfail": "skipped"}
RUN_COUNTS = {"tests": "testcase", "failures": "failure", "errors": "error"}  # attribute -> the tag that it counts
SUITE_COUNTS = RUN_COUNTS | {"skipped": "skipped"}


def to_junit(report: Report) -> str:
    root = Element("testsuites", name="spec-transformer", time=f"{report.seconds:.3f}")
    root.extend([_suite(target) for target in report.targets])
    _add_counts(root, RUN_COUNTS)
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="utf-8", xml_declaration=True).decode() + "\n"


def _suite(target: TargetReport) -> Element:
    suite = Element("testsuite", name=visible(target.target), time=f"{target.seconds:.3f}")
    properties = SubElement(suite, "properties")
    for key, entry in target.profile.items():
        SubElement(properties, "property", name=visible(key), value=visible(describe.value_text(entry.value)))
    for result in target.results:
        message = describe.excuse(result) or result.reason
        _add_case(suite, result.id, result.status, message, details=describe.plain(result))
    if error := describe.no_verdict(target):
        _add_case(suite, "target", "error", error, details=error)
    if target.notes:
        SubElement(suite, "system-out").text = visible("\n".join(target.notes), lines=True)
    _add_counts(suite, SUITE_COUNTS)
    return suite


def _add_case(suite: Element, name: str, status: Status, message: str, details: str) -> None:
    case = SubElement(suite, "testcase", classname=suite.attrib["name"], name=visible(name))
    if status == "pass":
        return
    outcome = SubElement(case, OUTCOME_TAGS[status], type=status, message=visible(message))
    if status != "skip":
        outcome.text = visible(details, lines=True)


def _add_counts(element: Element, counts: dict[str, str]) -> None:
    for attribute, tag in counts.items():
        element.set(attribute, str(len(element.findall(f".//{tag}"))))
