"""keel in a deepagents agent and its subagents, which each need a middleware of their own.

python examples/deep_agent.py --model openai:gpt-5
"""

import argparse

from deepagents import create_deep_agent
from deepagents.middleware.subagents import GENERAL_PURPOSE_SUBAGENT
from langchain.chat_models import init_chat_model
from langchain_core.language_models import BaseChatModel
from langgraph.graph.state import CompiledStateGraph

from keel_plugin import Check, Episode, Keel, KeelMiddleware


def price_of(product: str) -> str:
    """The price of a product, in euros."""
    return {"kettle": "24", "toaster": "31"}.get(product.lower(), "Error: no such product")


def checks(episode: Episode) -> Check:
    status = "pass" if "EUR" in episode.output else "fail"
    return Check(name="currency", status=status, advice="Write each price with its code, as in 12 EUR.")


def build(llm: BaseChatModel, keel: Keel) -> CompiledStateGraph:
    clerk = {
        "name": "clerk",
        "description": "Looks up the price of one product.",
        "system_prompt": "Look the price up, and answer in one line.",
        "tools": [price_of],
        "middleware": [KeelMiddleware(keel, checks=checks, family="prices")],
    }
    # The default subagent gets none of its parent's middleware, so it is named here to give it some.
    general = {**GENERAL_PURPOSE_SUBAGENT, "middleware": [KeelMiddleware(keel)]}
    return create_deep_agent(
        llm,
        system_prompt="Ask the clerk for each price, and pass the answer on as it is.",
        subagents=[clerk, general],
        middleware=[KeelMiddleware(keel, family="customers")],
    )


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
