"""The only truth. The ledger applies decisions and makes none."""
