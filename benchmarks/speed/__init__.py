"""The time and memory that netsim takes."""
