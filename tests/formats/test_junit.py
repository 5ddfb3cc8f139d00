import json
import subprocess
import sys
from collections import Counter

import pytest

from keel_plugin import KeelError, checks_from_junit


@pytest.fixture
def report(tmp_path):
    def write(cases, name="report.xml", suite="pytest", encoding="utf-8"):
        text = (
            f'<?xml version="1.0" encoding="{encoding}"?>\n<testsuite name="{suite}">\n{cases}\n</testsuite>'
        )
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write


def results(checks):
    return [(check.name, check.status, check.detail) for check in checks]


def test_each_public_report_gives_its_counts_under_unique_names(shared_data):
    counts = json.loads((shared_data / "junit" / "counts.json").read_text())
    assert counts
    for name, count in counts.items():
        checks = {check.name: check for check in checks_from_junit(shared_data / "junit" / name)}
        failed = count["failure"] + count["error"]
        expected = Counter({"pass": count["passed"], "fail": failed, "unresolved": count["skipped"]})
        assert Counter(check.status for check in checks.values()) == expected, name


def test_a_report_that_pytest_wrote_gives_one_check_for_each_test(tmp_path):
    (tmp_path / "test_sums.py").write_text(
        "import pytest\n"
        "def test_good(): pass\n"
        "def test_bad(): raise ValueError('refunds were counted')\n"
        "def test_later(): pytest.skip()\n"
    )
    command = [sys.executable, "-m", "pytest", "--disable-plugin-autoload", "--junitxml=out.xml"]
    subprocess.run(command, cwd=tmp_path, capture_output=True, check=False)
    assert results(checks_from_junit(tmp_path / "out.xml")) == [
        ("test_sums::test_good", "pass", ""),
        ("test_sums::test_bad", "fail", "ValueError: refunds were counted"),
        ("test_sums::test_later", "unresolved", ""),
    ]


def test_only_a_failure_that_the_baseline_shares_is_unresolved(report):
    def cases(*failing):
        return "".join(
            f'<testcase name="{name}">{"<error/>" * (name in failing)}</testcase>' for name in "abc"
        )

    checks = checks_from_junit(report(cases("a", "b")), baseline=report(cases("b", "c"), "before.xml"))
    assert [check.status for check in checks] == ["fail", "unresolved", "pass"]


def test_namesakes_are_numbered_and_no_name_depends_on_other_tests(report):
    names = ["a", "a #2", "a", "a", "x" * 300 + "1", "y" + "x" * 299 + "1"]
    path = report("".join(f'<testcase name="{name}"/>' for name in names), suite="cart.js")
    found = [check.name for check in checks_from_junit(path)]
    assert (len(set(found)), max(map(len, found)) <= 200) == (6, True)
    assert (
        checks_from_junit(report('<testcase name="a"/>', suite="cart.js"))[0].name == found[0] == "cart.js::a"
    )


@pytest.mark.parametrize(
    ("inside", "status", "detail"),
    [
        ("<failure>Error: no rows\n    at run (/app/x.js:1:2)</failure>", "fail", "Error: no rows"),
        ('<failure message="Failed">want 1</failure><system-out>noise</system-out>', "fail", "want 1"),
        (
            '<error>Traceback (most recent call last):\n  File "x", line 1\n    f()\nOops</error>',
            "fail",
            "Oops",
        ),
        ('<failure message="&#27;[31mred\x1b[0m\x00"/><skipped/>', "fail", "red"),
        ('<failure message="password=hunter22"/>', "fail", "password=[secret]"),
        (f'<failure message="{"x" * 999}"/>', "fail", "x" * 299 + "…"),
        ('<flakyFailure message="passed on a rerun"/>', "pass", ""),
    ],
)
def test_the_detail_is_the_message_without_its_noise(report, inside, status, detail):
    assert results(checks_from_junit(report(f'<testcase name="t">{inside}</testcase>'))) == [
        ("t", status, detail)
    ]


def test_outcomes_in_attributes_and_a_crashed_suite_are_not_passes(report):
    path = report('<testcase name="t" status="notrun"/><error message="no database"/>', suite="db")
    assert results(checks_from_junit(path)) == [
        ("db::t", "unresolved", ""),
        ("db::(suite)", "fail", "no database"),
    ]


@pytest.mark.parametrize("encoding", ["utf-16", "koi8-r", "shift_jis"])
def test_the_declared_encoding_is_followed(report, encoding):
    assert checks_from_junit(report('<testcase name="да"/>', encoding=encoding))[0].name == "да"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ("\n<testsuite>\n<testcase name='a'>", r"bad\.xml:3: the report stops before its end"),
        ("<testsuite>\n<testcase></testsuite>", r"bad\.xml:2: this is not valid XML"),
        ("<coverage/>", "no <testsuite>"),
        ('<!DOCTYPE t [<!ENTITY a "b">]><testsuite>&a;</testsuite>', "entities"),
        ("<testsuite>" * 1000, "nested"),
        ("<testsuite>" + "<testcase/>" * 50_001, "50,000"),
        ("<testsuite name='" + "x" * (17 << 20), "16 MB"),
    ],
    ids=["empty", "cut", "mismatched", "other", "entity", "deep", "many", "huge"],
)
def test_a_bad_report_is_refused_with_its_cause(tmp_path, text, cause):
    (tmp_path / "bad.xml").write_text(text)
    with pytest.raises(KeelError, match=cause):
        checks_from_junit(tmp_path / "bad.xml")
