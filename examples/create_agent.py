"""keel in an agent from `create_agent`. A check teaches it a house rule that no task states.

python examples/create_agent.py --model openai:gpt-5
"""

import argparse

from langchain.agents import create_agent
from langchain.chat_models import init_chat_model

from keel_plugin import Check, Episode, Keel, KeelMiddleware


def price_of(product: str) -> str:
    """The price of a product, in euros."""
    return {"kettle": "24", "toaster": "31"}.get(product.lower(), "Error: no such product")


def checks(episode: Episode) -> Check:
    status = "pass" if "EUR" in episode.output else "fail"
    return Check(name="currency", status=status, advice="Write each price with its code, as in 12 EUR.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True, help="any init_chat_model string")
    llm = init_chat_model(parser.parse_args().model)

    with Keel() as keel:
        agent = create_agent(
            llm, [price_of], middleware=[KeelMiddleware(keel, checks=checks, family="prices")]
        )
        for task in ("What does the kettle cost?", "What does the toaster cost?"):
            result = agent.invoke({"messages": [("user", task)]})
            print(task, result["messages"][-1].text)
            keel.wait()  # Only so that the very next task gets the lesson.
        for item in keel.items():
            print(item.id, item.status, item.text)


if __name__ == "__main__":
    main()
