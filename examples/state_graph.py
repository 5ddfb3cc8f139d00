"""keel in a graph that is built by hand: one node first, one last, and `with_advice` in between.

python examples/state_graph.py --model openai:gpt-5
"""

import argparse

from langchain.chat_models import init_chat_model
from langchain_core.language_models import BaseChatModel
from langgraph.graph import END, START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from keel_plugin import Check, Episode, Keel, KeelState, recall_node, review_node, with_advice


def price_of(product: str) -> str:
    """The price of a product, in euros."""
    return {"kettle": "24", "toaster": "31"}.get(product.lower(), "Error: no such product")


def checks(episode: Episode) -> Check:
    status = "pass" if "EUR" in episode.output else "fail"
    return Check(name="currency", status=status, advice="Write each price with its code, as in 12 EUR.")


def build(llm: BaseChatModel, keel: Keel) -> CompiledStateGraph:
    model = llm.bind_tools([price_of])
    graph = StateGraph(KeelState)
    graph.add_node("recall", recall_node(keel, family="prices"))
    graph.add_node("model", lambda state: {"messages": [model.invoke(with_advice(state))]})
    graph.add_node("tools", ToolNode([price_of]))
    graph.add_node("review", review_node(keel, checks=checks))

    graph.add_edge(START, "recall")
    graph.add_edge("recall", "model")
    graph.add_conditional_edges("model", tools_condition, {"tools": "tools", END: "review"})
    graph.add_edge("tools", "model")
    return graph.compile()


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
