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

    def add_program(self, build: Path, run: dict[str, Any]) -> None:
        """Counts one entry of meson's log."""
        name, result, output = run["name"], run["result"], run.get("stdout", "")
        prefix = "--gtest_output=xml:"
        reports = [build / a.removeprefix(prefix) for a in run["command"] if a.startswith(prefix)]
        failures = len(self.failed)
        if reports and (result == "OK" or reports[0].exists()):
            self.add_report(name, reports[0])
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
    log = build / "meson-logs" / "testlog.json"
    for line in log.read_text().splitlines() if log.exists() else []:
        tally.add_program(build, json.loads(line))
    for report in reports:
        tally.add_report(report.stem, report)
    if not (tally.passed or tally.failed or tally.skipped):
        tally.failed.append("no test ran")
    for line in tally.skipped:
        print("skip", line)
    for line in tally.failed:
        print("FAIL", line)
    print(f"{tally.passed} passed, {len(tally.failed)} failed, {len(tally.skipped)} skipped")
    return 1 if tally.failed else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), [Path(argument) for argument in sys.argv[2:]]))
