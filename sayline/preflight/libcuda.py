"""A program that prints, as JSON, what the CUDA driver says of the card that torch would use.

The driver applies CUDA_VISIBLE_DEVICES and CUDA's own order of cards, and gives a MIG instance's
share of the memory and of the bus. It is asked in a process of its own, because it keeps memory on
the card until the process ends, and can hang.
"""

import ctypes
import json
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p

# Values of CUdevice_attribute, from cuda.h.
_ATTRIBUTES = {
    "integrated": 18,
    "memory_clock_khz": 36,
    "bus_bits": 37,
    "major": 75,
    "minor": 76,
}
_OUT_OF_MEMORY = 2


class _DriverError(Exception):
    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


class _Driver:
    def __init__(self) -> None:
        self._library = ctypes.CDLL("libcuda.so.1")

    def call(self, function: str, *args: object) -> None:
        if code := getattr(self._library, function)(*args):
            text = c_char_p()
            self._library.cuGetErrorString(code, byref(text))
            raise _DriverError(code, text.value.decode() if text.value else f"error {code}")

    def integer(self, function: str, *args: object) -> int:
        answer = c_int()
        self.call(function, byref(answer), *args)
        return answer.value

    def free_bytes(self, device: int) -> int:
        """This leaves out what CUDA takes for a process, as it will for the worker."""
        context, free, total = c_void_p(), c_size_t(), c_size_t()
        try:
            self.call("cuDevicePrimaryCtxRetain", byref(context), device)
        except _DriverError as error:
            if error.code == _OUT_OF_MEMORY:
                return 0
            raise
        self.call("cuCtxSetCurrent", context)
        self.call("cuMemGetInfo_v2", byref(free), byref(total))
        return free.value


def describe() -> dict[str, object]:
    try:
        driver = _Driver()
    except OSError:
        return {}
    found: dict[str, object] = {}
    try:
        found["version"] = driver.integer("cuDriverGetVersion")
        driver.call("cuInit", 0)
        found["count"] = driver.integer("cuDeviceGetCount")
        device = driver.integer("cuDeviceGet", 0)
        name, total = ctypes.create_string_buffer(256), c_size_t()
        driver.call("cuDeviceGetName", name, len(name), device)
        driver.call("cuDeviceTotalMem_v2", byref(total), device)
        found["card"] = {
            "name": name.value.decode(errors="replace"),
            "total_bytes": total.value,
            "free_bytes": driver.free_bytes(device),
            **{
                key: driver.integer("cuDeviceGetAttribute", attribute, device)
                for key, attribute in _ATTRIBUTES.items()
            },
        }
    except (_DriverError, AttributeError) as error:  # a very old driver lacks some functions
        found["error"] = str(error)
    return found


if __name__ == "__main__":
    print(json.dumps(describe()))
