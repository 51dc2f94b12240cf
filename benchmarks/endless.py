"""A million Jet records through one monitor: its cost and its memory must stay flat."""

import os
import resource
import time
from collections import Counter
from collections.abc import Iterable
from itertools import islice

from benchmarks import workloads
from benchmarks.harness import Figure
from posto_stream.monitor.monitor import Monitor

LONG = True
RECORDS = int(os.environ.get("RECORDS", 1_000_000))
BATCH = 1000


def figures() -> Iterable[Figure]:
    monitor, log = Monitor(workloads.jet().model), workloads.jet_log(RECORDS)
    monitor.warm_up()
    seconds, memory, outcomes = [], [], Counter()
    while batch := list(islice(log, BATCH)):
        started = time.process_time()
        outcomes.update(monitor.push(record).now for record in batch)
        seconds.append(time.process_time() - started)
        memory.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    tenth = len(seconds) // 10
    first, last = (1e6 * sum(part) / (tenth * BATCH) for part in (seconds[:tenth], seconds[-tenth:]))
    work = f"{RECORDS:,} Jet records"
    yield Figure(f"{work}: the last tenth", last, first, "µs a record", "the first tenth", at_most=1.2)
    yield Figure(f"{work}: peak memory", memory[-1], memory[tenth], "kB", "after a tenth", at_most=1.05)
    yield Figure(f"{work}: SAFE now", outcomes["SAFE"], RECORDS, "records", "all", at_least=0.99)
