"""Makes Ctrl-C end the process, whichever library is running.

A ``KeyboardInterrupt`` alone does not: an extension that is being imported turns it into another
error, a destructor drops it, and a solver does not see it until it returns.
"""

import os
import signal
import socket
import sys
import threading
import time
from types import FrameType

STATUS = 130
_GRACE_SECONDS = 0.5  # for the command to end its processes and remove its drafts

pressed = threading.Event()


def watch() -> None:
    if signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        return  # as in a background job, which ignores it
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    signal.set_wakeup_fd(writer.detach())
    signal.signal(signal.SIGINT, _unwind)
    threading.Thread(target=_enforce, args=(reader,), daemon=True).start()


def ignore() -> None:
    """From here on the command finishes, so that one that was interrupted has changed no file."""
    if signal.getsignal(signal.SIGINT) is not _unwind:
        return
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if pressed.is_set():  # a library dropped the exception
        raise KeyboardInterrupt


def _unwind(number: int, frame: FrameType | None) -> None:
    sys.unraisablehook = lambda _: None
    pressed.set()
    raise KeyboardInterrupt


def _enforce(signals: socket.socket) -> None:
    while signal.SIGINT not in signals.recv(64):
        pass
    time.sleep(_GRACE_SECONDS)
    os._exit(STATUS)
