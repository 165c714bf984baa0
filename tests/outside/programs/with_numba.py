"""Pins memory in each of numba-cuda's ways."""

import numpy
from numba import cuda
from steps import MIB, pattern, step


def there_and_back(array):
    stream = cuda.stream()
    array[:] = pattern(array.nbytes)
    device = cuda.to_device(array, stream=stream)
    stream.synchronize()
    array[:] = 0
    device.copy_to_host(array, stream=stream)
    stream.synchronize()
    assert (array == pattern(array.nbytes)).all()
    return array


large = cuda.pinned_array(16 * MIB, numpy.uint8)
step("large", there_and_back(large))

small = cuda.pinned_array(1000, numpy.uint8)
step("small", there_and_back(small))

# `mapped_array` accepts `wc`, but does not pass it on.
combined = cuda.current_context().memhostalloc(4 * MIB, wc=True)
step("write-combined", there_and_back(numpy.ndarray(4 * MIB, numpy.uint8, combined)))

own = numpy.empty(8 * MIB, numpy.uint8)
with cuda.pinned(own):
    step("registered", there_and_back(own))

mapped = cuda.mapped_array(6 * MIB, numpy.uint8)
same_address = mapped.gpu_data.device_pointer_value == mapped.ctypes.data
step("mapped", there_and_back(numpy.asarray(mapped)), same_address)

del large, combined, mapped
cuda.current_context().memory_manager.deallocations.clear()
step("freed")

kept = cuda.pinned_array(4 * MIB, numpy.uint8)
cuda.close()
step("context ended")
