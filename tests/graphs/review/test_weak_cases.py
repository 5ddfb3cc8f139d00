"""One-off findings, flaky checks, a model that blames the wrong line, and forgetting that is off."""

from keel_plugin import Policy
from tests.runs import REFUNDS, call, failed, passed, play, shown, status_of, verdict

UNSTABLE = "The harness saw rows in an unstable order"
LATE = "A shipment is late only if days > {}"


def test_one_offs_do_not_buy_a_false_lesson_time(keel):
    play(keel, failed(REFUNDS))
    for accident in ("Someone left the ledger locked", "A colleague renamed the folder"):
        play(keel, failed(accident))
        play(keel, failed(REFUNDS))
    for _ in range(2):
        play(keel, failed("Dates must be written in ISO form"))
    assert "L-1" not in shown(keel)


def flake(keel, clock, family, passes):
    for _ in range(passes):
        clock.advance(minutes=1)
        play(keel, passed(), family=family)
    clock.advance(minutes=1)
    play(keel, failed(UNSTABLE), family=family)


def test_a_symptom_that_comes_and_goes_on_unlike_tasks_is_not_shown_until_it_persists(keel, clock):
    for family in ("sales", "tax", "mail", "stock"):
        flake(keel, clock, family, 4)
    assert keel.items() == [] and "flaky" in str(keel.why("L-1"))
    assert keel.distill().rules == 0
    for _ in range(3):
        flake(keel, clock, "sales", 0)
    assert shown(keel) == ["L-1"]


def test_an_active_symptom_is_set_aside_when_it_proves_flaky(keel, clock):
    for family, passes in (("sales", 0), ("tax", 0), ("mail", 4)):
        flake(keel, clock, family, passes)
    assert shown(keel) == ["L-1"]
    flake(keel, clock, "stock", 4)
    assert shown(keel) == []


def test_a_model_cannot_contradict_a_lesson_by_citing_another_check(keel, modelled, reviewer):
    play(keel, failed(REFUNDS))
    reviewer.finds("fail", check="layout", verdicts=[verdict("L-1", "contradicted", check="layout")])
    for own in ([passed()], []):
        changes = play(modelled, *own, failed("The table is too wide", name="layout"))
        assert "another check" in changes.rejected[0].reason and "L-1" in shown(keel)
    play(modelled, failed("Refunded orders must not be left out of revenue", name="layout"))
    assert status_of(keel, "L-1") == "contradicted"


def test_with_forgetting_off_a_changed_number_is_a_second_lesson(open_keel):
    keel = open_keel(policy=Policy(forgetting=False))
    for days in (3, 3, 5, 5, 5, 3):
        play(keel, failed(LATE.format(days)))
    assert [item.text for item in keel.items("all")] == [f"{LATE.format(days)}." for days in (3, 5)]


def test_with_forgetting_off_neither_a_newer_fix_nor_a_model_rewrites_a_line(open_keel, reviewer):
    keel = open_keel(policy=Policy(forgetting=False))
    broken = call("bash", "Exit code 1\nModuleNotFoundError: No module named 'shop'", command="pytest")
    for folder in ("src", "lib"):
        play(keel, steps=broken + call("bash", "Exit code 0", command=f"PYTHONPATH={folder} pytest"))
    play(keel, failed(REFUNDS))
    before = [item.text for item in keel.items()]
    reviewer.finds("fail")
    reviewer.teaches(updates="L-2")
    play(open_keel(model=reviewer.models), failed(REFUNDS))
    assert "PYTHONPATH=src" in before[0] and [item.text for item in keel.items()] == before
