"""Measures of CPU time and of peak memory. Linux only."""

import multiprocessing
import resource
import subprocess
import time


def timed(function, *arguments):
    """Return a call's result, and its CPU time in this process."""
    start = time.process_time()
    result = function(*arguments)
    return result, time.process_time() - start


def children_time():
    """Return the CPU time of all child processes that have ended."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def timed_command(command, **options):
    """Run a command with the options of `subprocess.run`, and return its CPU time and its output."""
    before = children_time()
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, **options).stdout
    return children_time() - before, output


def peak_mib():
    """Return the peak memory of this process so far."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def in_new_process(function, *arguments, patience_s=None):
    """Return the result of a call in a process of its own, so that its peak memory owes nothing to earlier calls."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply_async(function, arguments).get(patience_s)
