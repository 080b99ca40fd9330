"""`sidecar run`: the service as a process."""

import asyncio
import ctypes
import gc
import logging
import os
import platform
import signal
import sys

import uvloop

from sidecar.config import Settings
from sidecar.errors import FatalError, SetupError
from sidecar.runtime.service import Service
from sidecar.telemetry import logs

_log = logging.getLogger("sidecar")

_DRAIN_HOOK_DELAY_S = 0.3
_MMAP_THRESHOLD_BYTES = 4 << 20
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def run(settings: Settings) -> int:
    """Exit the process with 0 after a drain, 2 for a setup error, and 1 for any other error."""
    logs.configure_logging(settings, settings.content_type.encode())
    return uvloop.run(_run_service(Service(settings)))


async def _run_service(service: Service) -> int:
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, service.stop)
    # Reference counting frees the records. Scanning them for cycles would only cost time.
    gc.freeze()
    gc.set_threshold(100_000, 10, 10)
    _configure_allocator()
    exit_code = 1
    try:
        await service.run()
        exit_code = 0
    except SetupError as error:
        print(error, file=sys.stderr)
        exit_code = 2
    except FatalError as error:
        _log.error("%s", error)
    except Exception:
        _log.exception("The sidecar stops after an internal error. Uncommitted records will be redelivered.")
    logging.shutdown()
    if os.getpid() == 1:
        # The exit of a container's first process kills `sidecar drain`, which must see the port close first.
        await asyncio.sleep(_DRAIN_HOOK_DELAY_S)
    sys.stdout.flush()
    # A client that waits for an unresponsive broker, or a handler that hangs, would block a normal exit.
    os._exit(exit_code)


def _configure_allocator() -> None:
    """Make glibc keep the memory of one fetch for the next, and return larger blocks at once (mallopt(3)).

    Otherwise freeing a large block raises the thresholds, and such blocks are then retained. With one
    arena, the memory that one tier's fetcher has used is available to the next.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, _MMAP_THRESHOLD_BYTES)
        libc.mallopt(_M_TRIM_THRESHOLD, 2 * _MMAP_THRESHOLD_BYTES)
        libc.mallopt(_M_ARENA_MAX, 1)
