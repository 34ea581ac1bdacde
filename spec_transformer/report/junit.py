"""JUnit XML: a suite for each target, and a test for each check."""

from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from ..data.results import Report, TargetReport
from . import describe
from .text import visible

ELEMENTS = {"fail": "failure", "error": "error", "skip": "skipped", "xfail": "skipped"}
COUNTS = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def to_junit(report: Report) -> str:
    root = Element("testsuites", name="spec-transformer", time=f"{report.seconds:.3f}")
    root.extend([_suite(target) for target in report.targets])
    for element in (root, *root):
        element.attrib |= {name: str(len(element.findall(f".//{tag}"))) for name, tag in COUNTS.items()}
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="utf-8", xml_declaration=True).decode() + "\n"


def _suite(target: TargetReport) -> Element:
    suite = Element("testsuite", name=visible(target.target), time=f"{target.seconds:.3f}")
    properties = SubElement(suite, "properties")
    for key, entry in target.profile.items():
        SubElement(properties, "property", name=visible(key), value=visible(describe.value_text(entry.value)))
    for result in target.results:
        _case(suite, result.id, result.status, describe.excuse(result) or result.reason, describe.plain(result))
    if error := describe.no_verdict(target):
        _case(suite, "target", "error", error, error)
    if target.notes:
        SubElement(suite, "system-out").text = visible("\n".join(target.notes), lines=True)
    return suite


def _case(suite: Element, name: str, status: str, message: str, details: str) -> None:
    case = SubElement(suite, "testcase", classname=suite.attrib["name"], name=visible(name))
    if status in ELEMENTS:
        outcome = SubElement(case, ELEMENTS[status], type=status, message=visible(message))
        outcome.text = None if status == "skip" else visible(details, lines=True)
