"""Scripts that measure netsim. README.md lists them."""
