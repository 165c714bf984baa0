"""Pins a tensor whose size is no power of two, and lets go of it."""

import torch
from steps import MIB, pattern, step

tensor = torch.from_numpy(pattern(20 * MIB)).pin_memory()
step("pinned", tensor.is_pinned(), tensor.cuda(non_blocking=True).cpu().numpy())

del tensor
# PyTorch learns that a copy has ended only at its next allocation.
torch.empty(1, pin_memory=True)
step("deleted")

torch.accelerator.empty_host_cache()
step("cache emptied")
