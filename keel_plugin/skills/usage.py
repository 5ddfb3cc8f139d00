"""Records in the ledger that a skill was used."""

from keel_plugin.errors import InputError
from keel_plugin.ledger import skill_uses
from keel_plugin.namespace import Namespace
from keel_plugin.rules.secrets import mask_secrets
from keel_plugin.rules.wording import one_line
from keel_plugin.validation import MAX_NAME, as_name


def record_use(space: Namespace, name: str, run_id: str | None = None) -> bool:
    """Counts one use, whose outcome is its run's. False if that run has used the skill already."""
    skill = one_line(as_name("name", name) or "")
    if not skill:
        raise InputError(f"A skill's name must be 1 to {MAX_NAME} characters.")
    with space.ledger.write() as connection:
        return skill_uses.add(
            connection, space.name, mask_secrets(skill), space.now(), as_name("run_id", run_id)
        )
