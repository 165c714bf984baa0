"""Adds up test cases: tally.py BUILD_DIR [JUNIT_XML...].

It reads the log of the last `meson test` there, and the report of each GoogleTest program in it.
A program that crashed, timed out or left no report is a failure, whatever its cases said.
"""

import json
import re
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from xml.etree import ElementTree


@dataclass
class Tally:
    passed: int = 0
    failed: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)

    def add_report(self, program: str, path: Path) -> None:
        """Counts the cases of a JUnit report, from GoogleTest or pytest."""
        try:
            cases = list(ElementTree.parse(path).iter("testcase"))
        except (OSError, ElementTree.ParseError):
            cases = []
        if not cases:
            self.failed.append(f"{program}: it reported no cases")
        for case in cases:
            name = f"{program}: {case.get('classname')}.{case.get('name')}"
            skip = case.find("skipped")
            if case.find("failure") is not None or case.find("error") is not None:
                self.failed.append(name)
            elif skip is not None:
                self.skipped.append(f"{name}: {reason(skip.get('message', ''))}")
            elif case.get("status") == "notrun":
                self.skipped.append(f"{name}: disabled")
            else:
                self.passed += 1

    def add_program(self, name: str, run: dict[str, Any], report: Path | None) -> None:
        """Counts one entry of meson's log. Only a GoogleTest program has a report."""
        result, output = run["result"], run.get("stdout", "")
        failures = len(self.failed)
        if report and (result == "OK" or report.exists()):
            self.add_report(name, report)
        elif result == "OK":
            self.passed += 1
        elif result == "SKIP":
            self.skipped.append(f"{name}: {reason(output or run.get('stderr', ''))}")
        if result not in ("OK", "SKIP") and len(self.failed) == failures:
            started = re.findall(r"^\[ RUN +\] (.*)", output, re.MULTILINE)
            where = f", last in {started[-1]}" if started else ""
            self.failed.append(f"{name}: {result} with status {run['returncode']}{where}")


def reason(message: str) -> str:
    """The last line, since GoogleTest puts the file and line first."""
    return message.strip().rpartition("\n")[2] or "no reason given"


def main(build: Path, reports: list[Path]) -> int:
    tally = Tally()
    logs = (build / "meson-logs").glob("testlog*.json")  # a wrapper's name is part of it
    gtest_reports = {
        test["name"]: build / (test["workdir"] or "") / f"{test['name']}.xml"
        for test in json.loads((build / "meson-info" / "intro-tests.json").read_text())
        if test["protocol"] == "gtest"
    }
    for run in map(json.loads, (line for log in logs for line in log.read_text().splitlines())):
        name = re.split(" / |:", run["name"])[-1].strip()  # "PROJECT:SUITE / NAME"
        tally.add_program(name, run, gtest_reports.get(name))
    for report in reports:
        tally.add_report(report.stem, report)
    if not (tally.passed or tally.failed or tally.skipped):
        tally.failed.append("no test ran")
    print()  # a program may have left its last line open
    for line in tally.skipped:
        print("skip", line)
    for line in tally.failed:
        print("FAIL", line)
    print(f"{tally.passed} passed, {len(tally.failed)} failed, {len(tally.skipped)} skipped")
    return 1 if tally.failed else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), [Path(argument) for argument in sys.argv[2:]]))
