"""Keeps one thread's PyTorch operations from starting more threads."""

import ctypes

import torch

# Its symbols include those of the libraries that it needs, and so of PyTorch's own OpenMP.
_LIBRARY = ctypes.CDLL(torch._C.__file__)


def work_alone() -> None:
    """For the calling thread only. An OpenMP team would spin between its operations.

    torch.set_num_threads() would also set the count of every thread that is started later.
    """
    torch.get_num_threads()  # or the thread's first operation would apply the program's count
    for name in ("omp_set_num_threads", "MKL_Set_Num_Threads_Local"):
        if hasattr(_LIBRARY, name):  # which of them it has depends on the build
            getattr(_LIBRARY, name)(1)
