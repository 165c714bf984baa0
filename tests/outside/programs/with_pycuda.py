"""Pins memory in each of PyCUDA's ways, but for `register_host_memory`, which crashes by itself."""

import importlib
import os
import sys

import numpy
from steps import MIB, pattern, step

# PyCUDA links every function of the driver, and the test driver has only those that are called.
sys.setdlopenflags(os.RTLD_LAZY)
driver = importlib.import_module("pycuda.driver")


def there_and_back(array):
    stream = driver.Stream()
    device = driver.mem_alloc(array.nbytes)
    array[:] = pattern(array.nbytes)
    driver.memcpy_htod_async(device, array, stream)
    stream.synchronize()
    array[:] = 0
    driver.memcpy_dtoh_async(array, device, stream)
    stream.synchronize()
    assert (array == pattern(array.nbytes)).all()
    return array


driver.init()
context = driver.Device(0).make_context()
flags = driver.host_alloc_flags

large = driver.pagelocked_empty(16 * MIB, numpy.uint8, mem_flags=flags.DEVICEMAP)
same_address = large.base.get_device_pointer() == large.ctypes.data
step("large", there_and_back(large), large.base.get_flags(), same_address)

small = driver.pagelocked_zeros(1000, numpy.uint8)
step("small", there_and_back(small), small.base.get_flags())

combined = driver.pagelocked_empty(4 * MIB, numpy.uint8, mem_flags=flags.WRITECOMBINED)
step("write-combined", there_and_back(combined), combined.base.get_flags())

large.base.free()
combined.base.free()
step("freed")

pool = driver.PageLockedMemoryPool()
for _ in range(3):
    pool.allocate((6 * MIB - 1,), numpy.uint8)
step("cached", pool.held_blocks)

kept = driver.pagelocked_empty(4 * MIB, numpy.uint8)
context.detach()
step("context ended")
