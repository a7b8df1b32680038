"""The queues through which workers write to the driver.

A new queue would take over a worker that has spent seconds on loading torch and the kernels, so one
is kept for the connection's life. A `runtime_env` would spare the worker too, but Ray cannot start
one from a Python whose path has a space.
"""

from typing import Any

from ermas.cluster.calls import on_this_node

MAILBOX_SIZE = 64
"""Workers wait while this many messages are unread, which bounds the memory that they take."""

_unused: dict[tuple[str, str], Any] = {}


def _connection(ray: Any) -> tuple[str, str]:
    context = ray.get_runtime_context()
    return context.get_node_id(), context.get_job_id()


def take_mailbox(ray: Any) -> Any:
    """On the driver's node, so that it outlives any worker's."""
    from ray.util.queue import Queue

    if (connection := _connection(ray)) in _unused:
        return _unused.pop(connection)
    return Queue(MAILBOX_SIZE, on_this_node(ray))


def give_back(ray: Any, mailbox: Any) -> None:
    """Empty it first, which raises Ray's error if it has died."""
    mailbox.get_nowait_batch(mailbox.size())
    _unused[_connection(ray)] = mailbox
