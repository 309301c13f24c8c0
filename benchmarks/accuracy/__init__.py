"""netsim's answers against peers, measurements and the `packet` engine."""
