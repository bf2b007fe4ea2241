import torch
from handshake import pause
from torch.profiler import ProfilerActivity, profile

with profile(activities=[ProfilerActivity.CUDA], profile_memory=True) as profiler:
    doubled = torch.ones(1000, device="cuda") * 2
    torch.cuda.synchronize()
pause(kernels=sum("elementwise" in event.name for event in profiler.events()))
