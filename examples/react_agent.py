"""keel around LangGraph's older `create_react_agent`, whose hooks fire on every model call.

python examples/react_agent.py --model openai:gpt-5
"""

import argparse

from langchain.chat_models import init_chat_model
from langchain_core.language_models import BaseChatModel
from langgraph.graph import START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.managed import RemainingSteps
from langgraph.prebuilt import create_react_agent

from keel_plugin import Check, Episode, Keel, KeelState, recall_node, review_node, with_advice


def price_of(product: str) -> str:
    """The price of a product, in euros."""
    return {"kettle": "24", "toaster": "31"}.get(product.lower(), "Error: no such product")


def checks(episode: Episode) -> Check:
    status = "pass" if "EUR" in episode.output else "fail"
    return Check(name="currency", status=status, advice="Write each price with its code, as in 12 EUR.")


class ReactState(KeelState):
    """The agent drops any key that its state does not declare, and needs this one."""

    remaining_steps: RemainingSteps


def build(llm: BaseChatModel, keel: Keel) -> CompiledStateGraph:
    react = create_react_agent(
        llm,
        [price_of],
        state_schema=ReactState,
        pre_model_hook=lambda state: {"llm_input_messages": with_advice(state)},
    )
    graph = StateGraph(KeelState).add_sequence(
        [
            ("recall", recall_node(keel, family="prices")),
            ("agent", react),
            ("review", review_node(keel, checks=checks)),
        ]
    )
    return graph.add_edge(START, "recall").compile()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True, help="any init_chat_model string")
    llm = init_chat_model(parser.parse_args().model)

    with Keel() as keel:
        agent = build(llm, keel)
        for task in ("What does the kettle cost?", "What does the toaster cost?"):
            result = agent.invoke({"messages": [("user", task)]})
            print(task, result["messages"][-1].text)
            keel.wait()  # Only so that the very next task gets the lesson.
        for item in keel.items():
            print(item.id, item.status, item.text)


if __name__ == "__main__":
    main()
