"""LangMem and Mem0 as memories for the SQL agent, on the same local model and embedder as keel.

Each is told what keel is told: the task, its family, the answer and the checks' findings.
"""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from langchain_core.embeddings import Embeddings
from langchain_core.language_models import BaseChatModel

from examples.sql_agent.tasks import Task
from keel_plugin import Check

os.environ |= {"MEM0_TELEMETRY": "False", "ANONYMIZED_TELEMETRY": "False", "LANGSMITH_TRACING": "false"}

# As in Mem0's quickstart.
MEMORIES_SHOWN = 3


class Peer(Protocol):
    def recall(self, task: Task) -> list[str]: ...

    def learn(self, task: Task, answer: str, checks: list[Check]) -> None: ...

    def size(self) -> int: ...


class MiniLM(Embeddings):
    def __init__(self) -> None:
        from sentence_transformers import SentenceTransformer

        self._model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        return [self.embed_query(text) for text in texts]

    def embed_query(self, text: str) -> list[float]:
        return [float(number) for number in self._model.encode(text, show_progress_bar=False)]


def feedback(checks: list[Check]) -> str:
    failed = [check.detail or f"{check.name} failed." for check in checks if check.status == "fail"]
    return f"Wrong. {' '.join(failed)}" if failed else "Correct."


def conversation(task: Task, answer: str, checks: list[Check]) -> list[dict[str, str]]:
    turns = [("user", task.task), ("assistant", answer), ("user", feedback(checks))]
    return [{"role": role, "content": content} for role, content in turns]


class Mem0:
    """With `infer=False`, Mem0 calls no model and keeps each run word for word."""

    def __init__(self, model: BaseChatModel, folder: Path, *, infer: bool) -> None:
        os.environ["MEM0_DIR"] = str(folder)
        from mem0 import Memory

        self._infer = infer
        self._families: set[str] = set()
        self._memory = Memory.from_config(
            {
                "llm": {"provider": "langchain", "config": {"model": model}},
                "embedder": {"provider": "langchain", "config": {"model": MiniLM()}},
                "vector_store": {"provider": "chroma", "config": {"path": str(folder / "chroma")}},
                "history_db_path": str(folder / "history.db"),
            }
        )

    def recall(self, task: Task) -> list[str]:
        found = self._memory.search(task.task, filters={"user_id": task.family}, top_k=MEMORIES_SHOWN)
        return [each["memory"] for each in found["results"]]

    def learn(self, task: Task, answer: str, checks: list[Check]) -> None:
        run = (
            conversation(task, answer, checks) if self._infer else f"{task.task} {answer} {feedback(checks)}"
        )
        self._memory.add(run, user_id=task.family, infer=self._infer)
        self._families.add(task.family)

    def size(self) -> int:
        return sum(
            len(self._memory.get_all(filters={"user_id": family}, top_k=1000)["results"])
            for family in self._families
        )


class LangMem:
    """LangMem's background memory, which extracts memories through tool calls."""

    def __init__(self, model: BaseChatModel) -> None:
        from langgraph.store.memory import InMemoryStore
        from langmem import create_memory_store_manager

        self._store = InMemoryStore(index={"dims": 384, "embed": MiniLM()})
        self._extractor = create_memory_store_manager(
            model, namespace=("memories", "{family}"), store=self._store
        )

    def recall(self, task: Task) -> list[str]:
        found = self._store.search(("memories", task.family), query=task.task, limit=MEMORIES_SHOWN)
        return [each.value["content"]["content"] for each in found]

    def learn(self, task: Task, answer: str, checks: list[Check]) -> None:
        config = {"configurable": {"family": task.family}}
        self._extractor.invoke({"messages": conversation(task, answer, checks)}, config=config)

    def size(self) -> int:
        return len(self._store.search(("memories",), limit=1000))


PEERS: dict[str, Callable[[BaseChatModel, Path], Peer]] = {
    "langmem": lambda model, _: LangMem(model),
    "mem0": lambda model, folder: Mem0(model, folder, infer=True),
    "mem0_verbatim": lambda model, folder: Mem0(model, folder, infer=False),
}
