"""Holds three quarters of what is free."""

from driver_api import free_bytes, make, use_device
from handshake import pause

use_device()
held = free_bytes() // 4 * 3
make("cuMemAlloc_v2", held)
pause(held=held)
