"""Parses documents in a child process, which has a limit on its CPU time and its memory.

A PDF or a web page of a few kilobytes can keep a parser busy for hours, and a thread cannot be stopped.

- One process parses one document after another. It starts with the first document that needs it.
- Plain text and short Markdown are parsed in the calling thread, because they cannot cost much.
- The time is CPU time, so a busy machine does not make a document fail. Windows can only limit the elapsed time.
- A request is a line of JSON followed by the document's bytes, and a reply is a line of JSON.
"""

import contextlib
import errno
import json
import logging
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from typing import Any, Self

from adk_core import PluginError
from adk_plugins.knowledge.readers import Document, DocumentError, Section, is_cheap_to_parse, read_document

SECONDS = 10.0
SECONDS_PER_MIB = 30.0
MEMORY_BYTES = 2**30

_OUT_OF_MEMORY = 71  # the child's exit status
_OUT_OF_TIME = 72 if sys.platform == "win32" else -signal.SIGPROF
# `multiprocessing` would run the user's main script again. The child imports from the same places as this process.
_PROGRAM = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"


class ParserProcess:
    """Parses documents for one thread at a time. Leaving the `with` block ends the child, even during a parse."""

    def __init__(self) -> None:
        self._child: subprocess.Popen[bytes] | None = None
        self._is_closed = False
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        with self._lock:
            self._is_closed = True
        self._stop_child()

    def parse(self, data: bytes, suffix: str) -> Document:
        """Return the document in `data`. This blocks.

        Raise `DocumentError` if the document is at fault, and `OSError` if the child fails for another reason.
        """
        if is_cheap_to_parse(len(data), suffix):
            return read_document(data, suffix)
        seconds = SECONDS + SECONDS_PER_MIB * len(data) / 2**20
        match self._exchange([suffix, len(data), seconds, MEMORY_BYTES], data):
            case {"sections": sections, "problem": problem}:
                return Document([Section(*each) for each in sections], problem)
            case {"document_error": message}:
                raise DocumentError(message)
            case {"plugin_error": message}:
                raise PluginError(message)
        status = self._stop_child()
        if status == _OUT_OF_TIME:
            raise DocumentError(f"is over the limit of {seconds:.0f} s for parsing a file of its size")
        if status == _OUT_OF_MEMORY:
            raise DocumentError(f"is over the limit of {MEMORY_BYTES >> 20:,} MiB of memory for parsing")
        raise OSError(errno.ECHILD, f"the process that parses documents ended with status {status}")

    def _exchange(self, request: list[Any], data: bytes) -> Any:
        """Send a request, and return the reply. Return `None` if the child has ended."""
        with self._lock:
            if self._child is None and not self._is_closed:
                command = [sys.executable, "-c", _PROGRAM, *map(str, sys.path)]
                self._child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            child = self._child
        if child and child.stdin and child.stdout:
            with contextlib.suppress(OSError, ValueError):
                child.stdin.writelines([json.dumps(request).encode(), b"\n", data])
                child.stdin.flush()
                return json.loads(child.stdout.readline())
        return None

    def _stop_child(self) -> int | None:
        """End the child, if there is one, and return its exit status."""
        with self._lock:
            child, self._child = self._child, None
        if child is None:
            return None
        with contextlib.suppress(OSError), child:  # Leaving closes the pipes and waits.
            child.kill()
        return child.wait()


def serve() -> None:
    """Answer the parent's requests until it closes standard input. This is the child's main function."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    logging.disable()  # The parsers warn about every oddity, and nobody can configure this process's logging.
    requests, replies, sys.stdout = sys.stdin.buffer, sys.stdout.buffer, sys.stderr
    for line in requests:
        suffix, length, seconds, memory_bytes = json.loads(line)
        try:
            with _limited(seconds, memory_bytes):
                reply = json.dumps(_answer(requests.read(length), suffix)).encode()
        except MemoryError:
            os._exit(_OUT_OF_MEMORY)
        replies.writelines([reply, b"\n"])
        replies.flush()


def _answer(data: bytes, suffix: str) -> dict[str, Any]:
    try:
        return read_document(data, suffix)._asdict()
    except DocumentError as error:
        return {"document_error": str(error)}
    except PluginError as error:
        return {"plugin_error": str(error)}


@contextlib.contextmanager
def _limited(seconds: float, memory_bytes: int) -> Iterator[None]:
    """End this process if the block takes longer than `seconds`. On Linux, also limit its memory."""
    if sys.platform == "win32":
        timer = threading.Timer(seconds, os._exit, [_OUT_OF_TIME])
        timer.start()
        yield
        timer.cancel()
    else:
        import resource

        with contextlib.suppress(ValueError, OSError):  # A lower limit may already be set.
            resource.setrlimit(resource.RLIMIT_DATA, (memory_bytes, memory_bytes))
        signal.setitimer(signal.ITIMER_PROF, seconds)  # The signal ends the process, even inside a C library.
        yield
        signal.setitimer(signal.ITIMER_PROF, 0)
