"""An agent that writes SQL for a shop whose business rules no task states."""
