"""Runs a command, then prints its seconds and its peak resident bytes."""

import os
import sys
import time

started = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(time.perf_counter() - started, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024), sep="\n")
sys.exit(os.waitstatus_to_exitcode(status))
