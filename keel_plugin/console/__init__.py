"""The console that `keel serve` opens."""
