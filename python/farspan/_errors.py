"""One class for each of the C++ error codes."""

from typing import ClassVar


class Error(Exception):
    """What all of Farspan's errors derive from. `code` is the name of the C++ ErrorCode."""

    code: ClassVar[str] = "system"


class InvalidArgumentError(Error, ValueError):
    """The call, a setting or an input file is wrong."""

    code = "invalid_argument"


class NotFoundError(Error, LookupError):
    """No such region, file or model."""

    code = "not_found"


class AlreadyExistsError(Error):
    """The name is taken."""

    code = "already_exists"


class OutOfRangeError(Error, IndexError):
    """The range is not inside the region."""

    code = "out_of_range"


class NoSpaceError(Error):
    """The pool, a budget or the machine is out of memory."""

    code = "no_space"


class BusyError(Error):
    """Another writer holds the lease, or a node is overloaded."""

    code = "busy"


class FencedError(Error):
    """This writer has been replaced."""

    code = "fenced"


class TimedOutError(Error, TimeoutError):
    """The timeout passed, or a node has been silent for too long."""

    code = "timed_out"


class CancelledError(Error):
    """The transfer was cancelled."""

    code = "cancelled"


class UnavailableError(Error):
    """A node, the catalog or a rank cannot be reached. It may come back."""

    code = "unavailable"


class LostError(Error):
    """The data is gone: its node restarted, or the region was removed."""

    code = "lost"


class CorruptError(Error):
    """The bytes do not match their checksum, or have been changed since they were encrypted."""

    code = "corrupt"


class DeviceError(Error):
    """The CUDA driver failed or is missing."""

    code = "device"


class UnsupportedError(Error):
    """This build, peer or format cannot do it."""

    code = "unsupported"


class ProtocolError(Error):
    """The peer is not Farspan, or sent something malformed."""

    code = "protocol"


class DeniedError(Error):
    """The token or key is missing, wrong or revoked, or does not allow this."""

    code = "denied"


class MismatchError(Error):
    """The ranks of a group disagree on a call, or on who they are."""

    code = "mismatch"


BY_CODE = {Error.code: Error} | {kind.code: kind for kind in Error.__subclasses__()}
