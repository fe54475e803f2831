"""Rank 0 runs the program that the user wrote, and the others follow its commands until it ends."""

import atexit
import contextlib
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from samebits.errors import SamebitsError
from samebits.native.float_mode import standard_floats
from samebits.parallel.group import Group
from samebits.parallel.rank import Rank

_STOP = "stop"


class Leader:
    def __init__(self, group: Group) -> None:
        self.group, self.rank = group, Rank(group)
        self.failure: SamebitsError | None = None  # once set, the ranks are out of step for good
        self.on_failure: Callable[[], None] = lambda: None
        self.unused: deque[int] = deque()  # backends to drop; a finaliser may add one, since it takes no lock
        self._lock = threading.RLock()
        atexit.register(self._dismiss)

    @contextlib.contextmanager
    def command(self, method: str, *arguments: Any, replies: bool = False) -> Iterator[None]:
        """The other ranks call this method of their Rank, while rank 0 does its own part in the block."""
        with self._lock:
            if self.failure:
                raise self.failure
            try:
                while self.unused:
                    self.rank.drop(number := self.unused.popleft())
                    self._tell_others(("drop", (number,), False))
                self._tell_others((method, arguments, replies))
                yield
            except BaseException as error:
                self.failure = SamebitsError(f"the parallel job has ended: {str(error) or type(error).__name__}")
                self.on_failure()
                raise

    def ask(self, method: str, *arguments: Any) -> list[Any]:
        """Every rank's answer. A refusal leaves them in step."""
        with self.command(method, *arguments, replies=True):
            replies = [_reply(self.rank, method, arguments), *map(self.group.receive, range(1, self.group.size))]
        for rank, reply in enumerate(replies):
            if isinstance(reply, SamebitsError):
                raise type(reply)(f"on rank {rank}, {reply}")
        return replies

    def _tell_others(self, message: tuple[str, tuple[Any, ...], bool]) -> None:
        for rank in range(1, self.group.size):
            self.group.send(rank, message)

    def _dismiss(self) -> None:
        with self._lock, contextlib.suppress(SamebitsError), self.command(_STOP):
            self.failure = SamebitsError("the parallel job has ended")
            self.group.close()


@standard_floats()
def follow(group: Group) -> None:
    # torchrun signals every rank, and rank 0 may need the others to finish its open requests.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    rank = Rank(group)
    while True:
        method, arguments, replies = group.receive(0)
        if method == _STOP:
            return group.close()
        if replies:
            group.send(0, _reply(rank, method, arguments))
        else:
            getattr(rank, method)(*arguments)


def _reply(rank: Rank, method: str, arguments: tuple[Any, ...]) -> Any:
    try:
        return getattr(rank, method)(*arguments)
    except SamebitsError as error:
        return error
