"""The capture of a script for GPUs on a machine that has none (docs/capture.md).

Its tensors are the CPU's, but large ones are never written, so they take no memory and their operators no time.
"""
