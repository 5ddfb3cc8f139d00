"""Finding the few items that fit a task, and wording them as advice."""
