"""One contender on one wire. For each line `SCRIPT SIZE` that it reads, it prints the CPU seconds of that workload."""

import asyncio
import gc
import importlib
import sys
import time

from tests.benchmarks import isolation, workloads


def main(module, wire, url):
    isolation.isolate()
    results, sys.stdout = sys.stdout, sys.stderr  # Whatever a library prints is no result.

    async def connect():
        client = importlib.import_module(f"tests.benchmarks.contenders.{module}").Client(wire, url)
        if hasattr(client, "connect"):
            await client.connect()
        return client

    with asyncio.Runner() as runner:
        client = runner.run(connect())
        for line in sys.stdin:
            script, size = line.split()
            seconds = runner.run(workloads.perform(client, script, int(size), time.process_time))
            workloads.expect("hosts", isolation.refused, [])
            print(seconds, file=results, flush=True)
            # Finish what a library left for later before the next contender is timed.
            runner.run(asyncio.sleep(0.01))
            gc.collect()
            print("idle", file=results, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
