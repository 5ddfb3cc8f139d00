"""The example agent. SQL_AGENT_MODEL names its model, and SQL_AGENT_BASE_URL a server of your own."""

import asyncio
import os
from functools import cache
from typing import Any

from langgraph.graph.state import CompiledStateGraph

from examples.sql_agent.__main__ import chat_model
from examples.sql_agent.agent import build_agent
from keel_plugin import Keel


@cache
def _built() -> CompiledStateGraph[Any, Any, Any, Any]:
    name = os.environ.get("SQL_AGENT_MODEL")
    if not name:
        raise ValueError("Set SQL_AGENT_MODEL, for example to openai:gpt-5, and start the server again.")
    return build_agent(chat_model(name, os.environ.get("SQL_AGENT_BASE_URL") or None), Keel())


async def graph() -> CompiledStateGraph[Any, Any, Any, Any]:
    """Built on first use, so that the server starts with no key. Loading a model blocks, hence the thread."""
    return await asyncio.to_thread(_built)
