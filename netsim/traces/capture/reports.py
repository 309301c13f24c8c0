"""Tells the supervisor, a few times a second, how far a process has come."""

import json
import os
import sys
import threading
import time

from netsim.traces.capture.job import Job, write_whole
from netsim.traces.capture.lines import line_at

_EVERY_S = 0.2


class Reporter:
    """The recorder counts `progress` up, and sets `awaited` while it waits for values from another rank."""

    def __init__(self) -> None:
        self.progress = 0
        self.awaited: tuple[int, bool] | None = None  # the rank, and whether it is the root of a broadcast

    def start(self, job: Job) -> None:
        """Report from another thread, and end the process if its parent has gone."""
        threading.Thread(target=self._keep_reporting, args=(job, os.getppid()), daemon=True).start()

    def _keep_reporting(self, job: Job, parent: int) -> None:
        main, rank = threading.main_thread().ident or 0, int(os.environ.get("RANK", 0))
        while os.getppid() == parent:
            report: dict[str, object] = {"rank": rank, "progress": self.progress, "awaited": self.awaited}
            report |= {
                "cpu_s": time.process_time() - time.thread_time(),
                "line": line_at(sys._current_frames().get(main)),
            }
            write_whole(job.file(f"{os.getpid()}.report"), json.dumps(report).encode())
            time.sleep(_EVERY_S)
        os._exit(1)
