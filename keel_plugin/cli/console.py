"""`keel serve`."""

from contextlib import ExitStack
from typing import TYPE_CHECKING, Annotated

import typer

from keel_plugin.cli.options import Json, space_of, with_keel
from keel_plugin.cli.output import complain, progress, say, say_json

if TYPE_CHECKING:
    from keel_plugin.memory import Keel

commands = typer.Typer()


@commands.command(rich_help_panel="Items")
@with_keel
def serve(
    keel: "Keel",
    port: Annotated[int, typer.Option(min=0, max=65_535, help="0 picks a free one.")] = 8642,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    no_open: Annotated[bool, typer.Option("--no-open", help="Only print the link.")] = False,
    read_only: Annotated[bool, typer.Option("--read-only", help="Hide and refuse every change.")] = False,
    demo: Annotated[
        bool, typer.Option("--demo", help="Open a throw-away memory, made from recorded runs.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Open the console, to see, approve and correct what the agent believes."""
    import signal
    import sys
    import threading
    import webbrowser

    from keel_plugin.console import demo as demonstration
    from keel_plugin.console.serving import Console

    with Console(host, port) as console, ExitStack() as stack:
        # So that a demo's folder is removed under a process manager too.
        stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, lambda *_: sys.exit(0)))
        if demo:
            with progress("Playing recorded runs"):
                keel = stack.enter_context(demonstration.memory())
        link = console.open(space_of(keel), read_only=read_only)
        if not console.is_local:
            complain(
                f"warning: other machines can reach {host}, and the console speaks plain HTTP. Whoever has or "
                f"overhears the link can read{'' if read_only else ' and change'} every namespace. Prefer a tunnel."
            )
        say_json({"url": link}) if as_json else say(f"The console is at {link}")
        sys.stdout.flush()
        complain("Press Ctrl-C to stop it.")
        if not no_open:
            # A browser in the terminal would block until it is closed.
            threading.Thread(target=webbrowser.open, args=(link,), daemon=True).start()
        console.run()
