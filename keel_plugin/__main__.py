"""`python -m keel_plugin` is the `keel` command."""

from keel_plugin.cli.app import main

main()
