"""A station on the simulated belt that prints the time of its frame 0 at once, as a killed one would not record it.

python -m tools.drills.timed_station JOB OUT
"""

import sys
import threading
import time

import lastream
from lastream.config.job import Job
from lastream.sources.simulated import TIME_ZERO


def main() -> None:
    job = Job.of(sys.argv[1])
    source = lastream.open_source("sim:", belt=job.config.simulator)

    def tell_time_zero() -> None:
        while TIME_ZERO not in source.read_back:
            time.sleep(0.01)
        print(source.read_back[TIME_ZERO], flush=True)

    threading.Thread(target=tell_time_zero, daemon=True).start()
    lastream.run(source, job, out=sys.argv[2], on_event=lambda event: None)


if __name__ == "__main__":
    main()
