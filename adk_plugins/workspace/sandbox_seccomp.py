"""The seccomp filter of a command on Linux, and the channel on which the broker answers the calls that it traps.

The filter sends to the broker every system call that changes a file by its path, and `connect`. If a private file is in
view, it also sends those that open a file for reading. It rejects the calls that would get around the broker. This
module runs inside the sandbox, so it uses only the standard library.
"""

import ctypes
import errno
import fcntl
import functools
import os
import struct
from typing import NamedTuple

# The column of `_NUMBERS` and the kernel's AUDIT_ARCH value for each supported processor.
_ARCHITECTURES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}
# fmt: off
_NUMBERS: dict[str, tuple[int, int | None]] = {
    "open": (2, None), "creat": (85, None), "openat": (257, 56), "openat2": (437, 437), "truncate": (76, 45),
    "mkdir": (83, None), "mkdirat": (258, 34), "mknod": (133, None), "mknodat": (259, 33),
    "unlink": (87, None), "rmdir": (84, None), "unlinkat": (263, 35),
    "rename": (82, None), "renameat": (264, 38), "renameat2": (316, 276),
    "link": (86, None), "linkat": (265, 37), "symlink": (88, None), "symlinkat": (266, 36),
    "chmod": (90, None), "fchmod": (91, 52), "fchmodat": (268, 53), "fchmodat2": (452, 452), "utimensat": (280, 88),
    "chown": (92, None), "fchown": (93, 55), "lchown": (94, None), "fchownat": (260, 54),
    "setxattr": (188, 5), "lsetxattr": (189, 6), "fsetxattr": (190, 7),
    "access": (21, None), "faccessat": (269, 48), "faccessat2": (439, 439),
    "socket": (41, 198), "socketpair": (53, 199), "connect": (42, 203),
    "clone": (56, 220), "clone3": (435, 435), "unshare": (272, 97), "io_uring_setup": (425, 425),
    "add_key": (248, 217), "request_key": (249, 218), "keyctl": (250, 219),
    "seccomp": (317, 277), "pidfd_open": (434, 434), "pidfd_getfd": (438, 438), "prctl": (157, 167),
}
# fmt: on
_NEWEST_KNOWN_CALL = 462

_ALLOW, _NOTIFY, _ERRNO = 0x7FFF0000, 0x7FC00000, 0x00050000
_LOAD, _AND, _IF_EQUAL, _IF_GREATER, _IF_ANY_BIT, _RETURN = 0x20, 0x54, 0x15, 0x25, 0x45, 0x06
_SET_MODE_FILTER, _NEW_LISTENER, _WAIT_KILLABLE = 1, 1 << 3, 1 << 5
_RECEIVE, _SEND, _ADD_DESCRIPTOR = 0xC0502100, 0xC0182101, 0x40182103
_CLONE_NEWUSER = 0x10000000
SET_DUMPABLE = 4
WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
# With these flags, `open` gives no access to a file's content. macOS, which runs no filter, lacks the first.
NO_CONTENT_FLAGS = getattr(os, "O_PATH", 0) | os.O_DIRECTORY

_TRAPPED = (
    *("creat", "truncate", "mkdir", "mkdirat", "mknod", "mknodat", "unlink", "rmdir", "unlinkat", "rename", "renameat"),
    *("renameat2", "link", "linkat", "symlink", "symlinkat", "chmod", "fchmod", "fchmodat", "utimensat", "connect"),
)
_FIXED_ANSWERS = {
    **dict.fromkeys(_TRAPPED, _NOTIFY),
    # A filter cannot read the arguments of the first four, and programs fall back to older calls. The others would
    # reach the user's kernel keyring.
    **dict.fromkeys(("openat2", "fchmodat2", "clone3", "io_uring_setup"), _ERRNO | errno.ENOSYS),
    **dict.fromkeys(("add_key", "request_key", "keyctl"), _ERRNO | errno.ENOSYS),
    **dict.fromkeys(("setxattr", "lsetxattr", "fsetxattr"), _ERRNO | errno.EOPNOTSUPP),
    # The sandbox has one user, so a change of owner succeeds and does nothing.
    **dict.fromkeys(("chown", "fchown", "lchown", "fchownat"), _ERRNO),
}
# The index of an argument, the bits to look for in it, and the answer if one is set.
_ANSWERS_BY_FLAG = {
    "access": (1, os.W_OK, _NOTIFY),
    "faccessat": (2, os.W_OK, _NOTIFY),
    "faccessat2": (2, os.W_OK, _NOTIFY),
    "clone": (0, _CLONE_NEWUSER, _ERRNO | errno.EPERM),
    "unshare": (0, _CLONE_NEWUSER, _ERRNO | errno.EPERM),
}

_Instruction = tuple[int, int, int, int]  # The operation, how far to jump if true and if false, and the operand.

libc = ctypes.CDLL(None, use_errno=True)


def check_result(result: int) -> int:
    """Return what a C function returned, or raise its error."""
    if result < 0:
        raise OSError(code := ctypes.get_errno(), os.strerror(code))
    return result


@functools.cache
def _numbers() -> dict[str, int]:
    column = _ARCHITECTURES[os.uname().machine][0]
    return {name: number for name, row in _NUMBERS.items() if (number := row[column]) is not None}


def call_kernel(name: str, *arguments: int | bytes) -> int:
    """Make a system call that the standard library lacks."""
    values = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    return check_result(libc.syscall(ctypes.c_long(_numbers()[name]), *values))


def copy_descriptor(process: int, descriptor: int) -> int:
    """Return a copy of another process's file descriptor."""
    handle = call_kernel("pidfd_open", process, 0)  # Portable builds of Python, such as conda's, lack `os.pidfd_open`.
    try:
        return call_kernel("pidfd_getfd", handle, descriptor, 0)
    finally:
        os.close(handle)


def _load_argument(index: int) -> _Instruction:
    return _LOAD, 0, 0, 16 + 8 * index


def _return_if(test: int, operand: int, answer: int) -> list[_Instruction]:
    return [(test, 0, 1, operand), (_RETURN, 0, 0, answer)]


def _socket_rule() -> list[_Instruction]:
    """Allow IP and netlink sockets, and the Unix sockets that must `connect`, which datagram sockets need not."""
    unix, inet, inet6, netlink, stream, seqpacket = 1, 2, 10, 16, 1, 5
    rule = [_load_argument(0)]
    for family in (inet, inet6, netlink):
        rule += _return_if(_IF_EQUAL, family, _ALLOW)
    rule += [(_IF_EQUAL, 1, 0, unix), (_RETURN, 0, 0, _ERRNO | errno.EAFNOSUPPORT), _load_argument(1), (_AND, 0, 0, 15)]
    for kind in (stream, seqpacket):
        rule += _return_if(_IF_EQUAL, kind, _ALLOW)
    return [*rule, (_RETURN, 0, 0, _ERRNO | errno.EACCES)]


def _build_filter(traps_reads: bool) -> list[_Instruction]:
    rules = {name: [(_RETURN, 0, 0, answer)] for name, answer in _FIXED_ANSWERS.items()}
    rules["socket"] = rules["socketpair"] = _socket_rule()
    for name, index in (("open", 1), ("openat", 2)):
        rules[name] = [_load_argument(index), *_return_if(_IF_ANY_BIT, WRITE_FLAGS, _NOTIFY)]
        rules[name] += _return_if(_IF_ANY_BIT, NO_CONTENT_FLAGS, _ALLOW)
        rules[name] += [(_RETURN, 0, 0, _NOTIFY if traps_reads else _ALLOW)]
    # The broker could not read the paths of a process that is not dumpable, so that request succeeds and does nothing.
    rules["prctl"] = [_load_argument(0), *_return_if(_IF_EQUAL, SET_DUMPABLE, _ERRNO), (_RETURN, 0, 0, _ALLOW)]
    for name, (index, bits, answer) in _ANSWERS_BY_FLAG.items():
        rules[name] = [_load_argument(index), *_return_if(_IF_ANY_BIT, bits, answer), (_RETURN, 0, 0, _ALLOW)]
    # Calls of another architecture have other numbers, and what a future call can do is unknown.
    unknown = _ERRNO | errno.ENOSYS
    program = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, _ARCHITECTURES[os.uname().machine][1]), (_RETURN, 0, 0, unknown)]
    program += [(_LOAD, 0, 0, 0), *_return_if(_IF_GREATER, _NEWEST_KNOWN_CALL, unknown)]
    for name, number in _numbers().items():
        if name in rules:
            program += [(_IF_EQUAL, 0, len(rules[name]), number), *rules[name]]
    return [*program, (_RETURN, 0, 0, _ALLOW)]


def install_filter(traps_reads: bool) -> int:
    """Apply the filter to this process and all that it starts. Return the descriptor for a `Listener`."""
    program = _build_filter(traps_reads)
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    try:
        return call_kernel("seccomp", _SET_MODE_FILTER, _NEW_LISTENER | _WAIT_KILLABLE, header)
    except OSError:  # Linux before 5.19 lacks the flag, which keeps a signal from repeating a call that was served.
        return call_kernel("seccomp", _SET_MODE_FILTER, _NEW_LISTENER, header)


class TrappedCall(NamedTuple):
    """A system call whose thread waits for the broker's answer."""

    id: int
    thread: int
    name: str
    arguments: list[int]


class Listener:
    """The broker's end of the filter."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._names = {number: name for name, number in _numbers().items()}

    def receive(self) -> TrappedCall:
        fcntl.ioctl(self._descriptor, _RECEIVE, message := bytearray(80))
        call_id, thread, _, number, _, _, *arguments = struct.unpack("QIIiIQ6q", message)
        return TrappedCall(call_id, thread, self._names[number], arguments)

    def answer(self, call: TrappedCall, result: int | None) -> None:
        """End `call` with `result`, which is a negative number for an error. `None` leaves the call to the kernel."""
        fields = (0, 0, 1) if result is None else (max(result, 0), min(result, 0), 0)
        fcntl.ioctl(self._descriptor, _SEND, struct.pack("QqiI", call.id, *fields))

    def give_descriptor(self, call: TrappedCall, descriptor: int, flags: int) -> int:
        """Copy `descriptor` into the calling process, and return its number there."""
        message = bytearray(struct.pack("QIIII", call.id, 0, descriptor, 0, flags))
        return int(fcntl.ioctl(self._descriptor, _ADD_DESCRIPTOR, message))
