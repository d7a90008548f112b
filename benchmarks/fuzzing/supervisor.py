"""Runs trials in worker processes, so that an abort or a hang costs one seed and not the run."""

import gc
import multiprocessing
import queue
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection

from fuzzing.trial import Outcome

# Before each stage, a trial yields the outcome to record if it gets no further.
Trial = Callable[[int], Iterator[Outcome]]

PATIENCE = 300  # seconds for one stage
LIFETIME = 500  # trials; JAX's caches only grow, and a new process is the sure way to empty them


def outcomes(trial: Trial, seeds: Sequence[int], jobs: int) -> Iterator[tuple[int, Outcome]]:
    """The outcome of each seed, in order."""
    idle: queue.SimpleQueue[_Worker] = queue.SimpleQueue()
    workers = [_Worker(trial) for _ in range(jobs)]
    for worker in workers:
        idle.put(worker)

    def run(seed: int) -> tuple[int, Outcome]:
        worker = idle.get()
        try:
            return seed, worker.run(seed)
        finally:
            idle.put(worker)

    threads = ThreadPoolExecutor(jobs)
    try:
        yield from threads.map(run, seeds)
    finally:
        threads.shutdown(cancel_futures=True)
        for worker in workers:
            worker.stop()


class _Worker:
    def __init__(self, trial: Trial) -> None:
        self.trial, self.process, self.trials = trial, None, 0

    def run(self, seed: int) -> Outcome:
        if self.trials == LIFETIME:
            self.stop()
        if self.process is None:
            self.start()
        self.trials += 1
        outcome = Outcome("crashed", "before the trial began")
        try:
            self.pipe.send(seed)
            while self.pipe.poll(PATIENCE):
                if (message := self.pipe.recv()) is None:
                    return outcome
                outcome = message
            self.process.kill()
            cause = f"no answer in {PATIENCE} s"
        except (EOFError, ConnectionError):
            self.process.join()
            cause = f"the process ended with status {self.process.exitcode}"
        self.stop()
        return _because(outcome, cause)

    def start(self) -> None:
        context = multiprocessing.get_context("spawn")  # JAX's threads do not survive a fork
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(self.trial, theirs))
        self.process.start()
        theirs.close()

    def stop(self) -> None:
        if self.process:
            self.pipe.close()
            self.process.join()
        self.process, self.trials = None, 0


def _serve(trial: Trial, pipe: Connection) -> None:
    gc.set_threshold(100_000)  # each full collection walks all of JAX's caches
    while True:
        try:
            seed = pipe.recv()
        except EOFError:
            return
        for outcome in stages(trial, seed):
            pipe.send(outcome)
        pipe.send(None)


def stages(trial: Trial, seed: int) -> Iterator[Outcome]:
    """What a trial yields. An exception ends it with the outcome of the stage that raised it."""
    outcome = Outcome("crashed")
    try:
        for outcome in trial(seed):
            yield outcome
    except Exception as problem:
        frames = "".join(traceback.format_tb(problem.__traceback__, limit=-3))
        yield _because(outcome, f"{type(problem).__name__}: {problem}\n{frames}".rstrip())


def _because(outcome: Outcome, cause: str) -> Outcome:
    return outcome._replace(detail=f"{outcome.detail}: {cause}" if outcome.detail else cause)
