"""A run's messages as numbered steps. A tool's call and its result are one step."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

from keel_plugin.core.text import one_line, shortened

if TYPE_CHECKING:
    from langchain_core.messages import BaseMessage

_ERROR = re.compile(
    r"\s*(?:(?i:error)(?: ?[:!\n]| - | ?[(\[]| \d{3}\b(?!\.\d| ?%)| (?:invoking|executing) tool |$)"
    r"|[\w.]{1,80}(?:Error|Exception)[:(]|Traceback \(most recent call last\)|<tool_use_error>"
    r"|An error occurred while (?:running the tool|parsing tool arguments)\.)"
)
_MAYBE_ERROR = re.compile(r"\s*error (?:\w+ing|while|in|at|on|from|during|occurred)\b", re.IGNORECASE)
# How shell tools report it: deepagents and LangChain at the end, Claude Code and Codex at the start.
# Python tools pass on a `CalledProcessError` or a dict.
_EXIT_CODE = re.compile(
    r"^\[?(?:Exit (?:code|status):?|(?:Command|Process) (?:failed|succeeded|exited|finished) with "
    r"(?:exit )?(?:code|status):?|Command .{1,500} returned non-zero exit status|<(?:returncode|exit_code)>"
    r"|\{(?:.*, )?'(?:exit_code|return_?code)':) ?(-?\d{1,4})\b",
    re.IGNORECASE | re.MULTILINE,
)
_MOST_PARSED = 1_000_000


@dataclass(frozen=True, slots=True)
class Step:
    """`text` is what was said, or what the tool gave back."""

    number: int
    actor: Literal["user", "agent", "tool"]
    text: str = ""
    tool: str = ""
    arguments: dict[str, Any] = field(default_factory=dict)
    answered: bool = False
    failed: bool = False

    @property
    def command(self) -> str:
        """The shell command, if the step ran one."""
        given = self.arguments.get("command", self.arguments.get("cmd"))
        command = " ".join(map(str, given)) if isinstance(given, list) else given
        # An editor tool's `command` is a verb, such as "str_replace".
        return command.strip() if isinstance(command, str) and "path" not in self.arguments else ""

    @property
    def call(self) -> str:
        """Its command, or else its arguments as JSON."""
        return self.command or json.dumps(self.arguments, ensure_ascii=False, default=str)

    def argument(self, names: Sequence[str]) -> str:
        """The first of these arguments that is text."""
        return next((value for value in map(self.arguments.get, names) if isinstance(value, str)), "")

    def excerpt(self, limit: int) -> str:
        """One line of at most about `limit` characters."""

        def cut(text: str, room: int) -> str:
            return shortened(one_line(shortened(text, 4 * room)), room)

        if self.actor != "tool":
            return f"{self.actor}: {cut(self.text, limit)}"
        call = f"{cut(self.tool, 80)}({cut(json.dumps(self.arguments, ensure_ascii=False, default=str), limit // 2)})"
        return f"agent called {call} -> {cut(self.text, max(limit // 2, limit - len(call)))}"

    def data(self) -> list[object]:
        """The structured data that went in and came out."""
        if self.text.lstrip()[:1] in ("{", "[") and len(self.text) < _MOST_PARSED:
            try:
                return [self.arguments, json.loads(self.text)]
            except (ValueError, RecursionError):
                pass
        return [self.arguments]


def number_steps(
    messages: Sequence["BaseMessage"], output: object = None, *, passed: bool = False
) -> tuple[Step, ...]:
    """`passed` says that the run's checks did, which is evidence that a doubtful result was no error."""
    # Imported here, because a hook that looks up one error has no time for LangChain.
    from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

    from keel_plugin.core.messages import text_of

    steps: list[Step] = []
    waiting: dict[str | None, list[int]] = {}
    for message in messages:
        text = text_of(message)
        if isinstance(message, HumanMessage):
            steps.append(Step(len(steps) + 1, "user", text))
        elif isinstance(message, AIMessage):
            if text.strip():
                steps.append(Step(len(steps) + 1, "agent", text))
            calls = [(call["id"], call["name"], call["args"]) for call in message.tool_calls]
            calls += [(call["id"], call["name"] or "", {}) for call in message.invalid_tool_calls]
            # Some agents reuse ids, so a result answers a call of the latest message that has its id.
            waiting |= {call_id or "": [] for call_id, _, _ in calls}
            for call_id, name, arguments in calls:
                waiting[call_id or ""].append(len(steps))
                steps.append(Step(len(steps) + 1, "tool", tool=name, arguments=arguments))
        elif isinstance(message, ToolMessage):
            if not waiting.get(message.tool_call_id):
                waiting[message.tool_call_id] = [len(steps)]
                steps.append(Step(len(steps) + 1, "tool", tool=message.name or "tool"))
            index = waiting[message.tool_call_id].pop(0)
            step = replace(steps[index], text=text, answered=True)
            steps[index] = replace(step, failed=message.status == "error" or _reports_failure(step))
    last_calls = {step.tool: step.number for step in steps}
    for step in steps:
        # "Error reading the file" is one if the agent tried again or failed. "Error handling in Go" is not.
        if (
            step.answered
            and _MAYBE_ERROR.match(step.text)
            and (not passed or last_calls[step.tool] > step.number)
        ):
            steps[step.number - 1] = replace(step, failed=step.failed or _exit_code(step) != 0)
    if output is not None:
        answer = output if isinstance(output, str) else json.dumps(output, ensure_ascii=False, default=str)
        if answer.strip() and not (steps and steps[-1].text == answer):
            steps.append(Step(len(steps) + 1, "agent", answer))
    return tuple(steps)


def _reports_failure(step: Step) -> bool:
    code = _exit_code(step)
    return bool(_ERROR.match(step.text)) if code is None else code != 0


def _exit_code(step: Step) -> int | None:
    if (result := step.data()[-1]) is not step.arguments and isinstance(result, dict):
        parts = (result, *(part for part in [result.get("metadata")] if isinstance(part, dict)))
        codes = (
            part.get(name)
            for part in parts
            for name in ("exit_code", "exitCode", "returncode", "return_code")
        )
        return next((code for code in codes if isinstance(code, int)), None)
    # A file or a log that a tool read may quote such a line, so only a command's first and last lines count.
    lines = step.text.strip().splitlines() if step.command or "exec" in step.tool or "sh" in step.tool else []
    found = (_EXIT_CODE.match(line) for line in (*reversed(lines[-3:]), *lines[:3]))
    return next((int(code[1]) for code in found if code), None)
