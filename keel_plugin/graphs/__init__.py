"""The LangGraph graphs that change memory."""
