"""Running tasks on other machines, which need not reach Prefect.

A worker gets only the task's function. The Prefect task runs in this process, where it waits for
the worker, records the outcome, and decides on a retry.
"""

import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from functools import partial
from queue import SimpleQueue
from typing import Any

import distributed
from prefect import Task
from prefect.runtime import task_run
from prefect.task_runners import ThreadPoolTaskRunner

from flows.runtime.declarations import worker_task
from flows.runtime.progress import forwarding, tell
from storage.errors import InputError

GONE = "The Dask scheduler has gone away. Finished work is kept: run again."


class Relay:
    """Sends tasks to a Dask cluster, and passes its progress messages on."""

    def __init__(self, client: distributed.Client) -> None:
        self.client = client
        self._topic = f"miv-{uuid.uuid4().hex}"
        self._messages: SimpleQueue[str] = SimpleQueue()
        self._signs_of_progress = 0
        client.subscribe_topic(self._topic, self._hear)

    @contextmanager
    def submit(
        self, task: Task[..., Any], calls: Sequence[dict[str, Any]], *, gpu: bool, at_once: int
    ) -> Iterator[list[Any]]:
        """Send all calls now, so that an adaptive cluster sees the load. Yield Prefect futures."""
        sent = [
            self.client.submit(
                partial(_on_worker, partial(task.fn, **call), self._topic),
                key=f"{task.name}-{uuid.uuid4().hex}",
                priority=-number,
                resources={"GPU": 1} if gpu else None,
            )
            for number, call in enumerate(calls)
        ]
        for future in sent:
            future.add_done_callback(self._note_success)
        start = self._signs_of_progress

        def wait(label: str, number: int) -> Any:
            if task_run.run_count > 1:
                sent[number].retry()
            return self._result(sent[number], start)

        waiting = worker_task(wait).with_options(name=task.name)
        with ThreadPoolTaskRunner(max_workers=at_once) as threads:
            try:
                yield [
                    threads.submit(waiting, {"label": call["label"], "number": number})
                    for number, call in enumerate(calls)
                ]
            finally:
                with suppress(OSError):
                    self.client.cancel(sent)
                self.pass_on_messages()

    def pass_on_messages(self) -> None:
        while not self._messages.empty():
            tell(self._messages.get())

    def _result(self, future: "distributed.Future[Any]", seen: int) -> Any:
        while True:
            try:
                return future.result()
            except CancelledError:
                raise InputError(GONE) from None
            except distributed.KilledWorker:
                # Dask gives a task up after it has lost four workers, even to their wall time.
                if self._signs_of_progress == seen:
                    raise
                seen = self._signs_of_progress
                future.retry()

    def _hear(self, event: tuple[float, str]) -> None:
        self._signs_of_progress += 1
        self._messages.put(event[1])

    def _note_success(self, future: "distributed.Future[Any]") -> None:
        self._signs_of_progress += future.status == "finished"


def _on_worker(call: partial[Any], topic: str) -> Any:
    with forwarding(partial(distributed.get_worker().log_event, topic)):
        return call()
