"""Usage logs and the decay scan."""
