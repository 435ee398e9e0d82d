"""An NBD client, on libnbd. Debian's binding of it serves only the system's Python."""

import ctypes
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_uint32, c_uint64, c_void_p

FUA = 1
LIBNBD = ctypes.CDLL("libnbd.so.0")
LIBNBD.nbd_create.restype = c_void_p
LIBNBD.nbd_get_error.restype = c_char_p


class Client:
    """A request that fails raises OSError, with the server's errno."""

    def __init__(self, socket):
        self._handle = c_void_p(LIBNBD.nbd_create())
        # Otherwise libnbd itself refuses what the server is meant to.
        self._call("set_strict_mode", c_uint32(0))
        self._call("connect_unix", bytes(socket))

    def _call(self, name, *arguments, result=c_int):
        function = LIBNBD[f"nbd_{name}"]
        function.restype = result
        value = function(self._handle, *arguments)
        if value == -1:
            raise OSError(LIBNBD.nbd_get_errno(), LIBNBD.nbd_get_error().decode())
        return value

    def close(self):
        self._call("close", result=None)
        self._handle = None

    def says(self, question):
        """Answers "can_flush", "is_read_only" and the like."""
        return bool(self._call(question))

    def size(self):
        return self._call("get_size", result=c_int64)

    def block_sizes(self):
        """Minimum, preferred and maximum."""
        return [self._call("get_block_size", kind, result=c_int64) for kind in range(3)]

    def read(self, offset, size):
        buffer = ctypes.create_string_buffer(size)
        self._call("pread", buffer, c_size_t(size), c_uint64(offset), c_uint32(0))
        return buffer.raw

    def write(self, offset, data, flags=0):
        self._call("pwrite", data, c_size_t(len(data)), c_uint64(offset), c_uint32(flags))

    def zero(self, offset, size):
        self._call("zero", c_uint64(size), c_uint64(offset), c_uint32(0))

    def flush(self):
        self._call("flush", c_uint32(0))
