"""The PyTorch workloads under `torch.compile`."""

import torch
import torch._inductor.compile_fx  # Importing is not counted in a first result.
import with_torch

with_torch.prepare = torch.compile
__getattr__ = with_torch.__getattribute__
