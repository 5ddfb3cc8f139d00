"""The agent. keel's whole part in it is one middleware."""

from typing import Any

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langgraph.graph.state import CompiledStateGraph

from examples.sql_agent.checks import check_answer
from examples.sql_agent.shop import SCHEMA
from examples.sql_agent.tasks import Task, stream
from keel_plugin import Check, Episode, Keel, KeelMiddleware

SYSTEM_PROMPT = f"{SCHEMA}\nAnswer with one SQLite query on one line, and nothing else."


def build_agent(
    model: BaseChatModel, keel: Keel | None, task: Task | None = None
) -> CompiledStateGraph[Any, Any, Any, Any]:
    """The agent for one task or, given none, for any question. Only the stream's questions have checks."""
    known = {each.task: each for each in ([task] if task else stream())}

    def checks(episode: Episode) -> list[Check]:
        asked = known.get(episode.task.strip())
        return check_answer(asked, episode.messages[-1].text) if asked else []

    middleware = [KeelMiddleware(keel, checks=checks, family=task.family if task else None)] if keel else []
    return create_agent(model, tools=[], system_prompt=SYSTEM_PROMPT, middleware=middleware)


def answer(model: BaseChatModel, task: Task, keel: Keel | None) -> str:
    result = build_agent(model, keel, task).invoke({"messages": [{"role": "user", "content": task.task}]})
    return str(result["messages"][-1].text)
