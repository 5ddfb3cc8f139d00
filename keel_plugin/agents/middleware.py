"""`KeelMiddleware`: keel inside a `create_agent` agent."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, NotRequired

from langchain.agents.middleware import AgentMiddleware, AgentState
from langchain.agents.middleware.types import OmitFromInput, PrivateStateAttr
from langchain_core.messages import HumanMessage

from keel_plugin.episode import Episode
from keel_plugin.memory import Keel


class _State(AgentState[Any]):
    keel_run: NotRequired[Annotated[dict[str, Any], PrivateStateAttr]]
    keel_run_id: NotRequired[Annotated[str, OmitFromInput]]


class KeelMiddleware(AgentMiddleware[Any, Any, Any]):
    """Recalls advice when a task starts, and queues a review when it ends."""

    state_schema = _State

    def __init__(self, keel: Keel, checks: Callable[..., Any] | None = None, family: Any = None) -> None:
        self._keel, self._checks, self._family = keel, checks, family

    def before_agent(self, state: Any, runtime: Any) -> dict[str, Any]:
        at = max(n for n, message in enumerate(state["messages"]) if isinstance(message, HumanMessage))
        task = str(state["messages"][at].text)
        family = self._family(task) if callable(self._family) else self._family
        advice = self._keel.recall(task, family=family)
        return {
            "keel_run": {"id": advice.run_id, "task": task, "advice": advice.text, "at": at, "family": family}
        }

    def wrap_model_call(self, request: Any, handler: Any) -> Any:
        run, messages = request.state["keel_run"], list(request.messages)
        if run["advice"]:
            messages[run["at"]] = HumanMessage(f"{run['task']}\n\n{run['advice']}")
        return handler(request.override(messages=messages))

    def after_agent(self, state: Any, runtime: Any) -> dict[str, Any]:
        run = state["keel_run"]
        messages = state["messages"][run["at"] :]
        fields = {
            "id": run["id"],
            "task": run["task"],
            "messages": messages,
            "family": run["family"],
            "output": str(messages[-1].text),
        }
        found = None
        if self._checks:
            extra = {"state": state} if "state" in inspect.signature(self._checks).parameters else {}
            found = self._checks(Episode(**fields), **extra)
        self._keel.submit(Episode(**fields, checks=found))
        return {"keel_run_id": run["id"]}
