"""Run a program, and print its wall seconds, its CPU seconds and its peak memory in GB.

    python benchmarks/launch.py PROGRAM [ARGUMENTS]

The program's own output goes to the standard error.
"""

import resource
import subprocess
import sys
import time

if __name__ == "__main__":
    started = time.perf_counter()
    status = subprocess.call(sys.argv[1:], stdout=sys.stderr)
    seconds, usage = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
    print(f"{seconds:.2f} {usage.ru_utime + usage.ru_stime:.2f} {usage.ru_maxrss * 1024 / 1e9:.3f}")
    sys.exit(status)
