from ctypes import byref, c_size_t

from driver_api import MIB, call, make, on_device, use_device
from handshake import pause

use_device()
pitch = c_size_t()
plain = make("cuMemAlloc_v2", 2 * MIB)
pitched = make("cuMemAllocPitch_v2", byref(pitch), 1000, 4096, 4)
managed = make("cuMemAllocManaged", 6 * MIB, 1)
ordered = make("cuMemAllocAsync", 8 * MIB, 0)
pooled = make("cuMemAllocFromPoolAsync", 10 * MIB, make("cuMemPoolCreate", on_device(0)), 0)
pinned = make("cuMemAllocHost_v2", 12 * MIB)
portable = make("cuMemHostAlloc", 14 * MIB, 1)
physical = make("cuMemCreate", 16 * MIB, on_device(0), 0)
virtual = make("cuMemAddressReserve", 16 * MIB, 0, 0, 0)
call("cuMemMap", virtual, 16 * MIB, 0, physical, 0)
call("cuMemRelease", physical)
pause(pitched=pitch.value * 4096)

for address in (plain, pitched, managed):
    call("cuMemFree_v2", address)
for address in (ordered, pooled):
    call("cuMemFreeAsync", address, 0)
for address in (pinned, portable):
    call("cuMemFreeHost", address)
call("cuMemUnmap", virtual, 16 * MIB)
pause()
