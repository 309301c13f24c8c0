"""NCCL's model of a collective's time, by which it chooses, and from which netsim takes the cost of its software."""
