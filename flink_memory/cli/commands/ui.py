"""`ui`: the inspector page."""

from __future__ import annotations

import threading
import webbrowser
from contextlib import suppress
from typing import Annotated

from typer import Option

from flink_memory.cli import options
from flink_memory.cli.job_memory import JobMemory
from flink_memory.cli.output import note
from flink_memory.errors import InputError
from flink_memory.loop import wait


def ui(
    where: options.MemoryOptions,
    port: Annotated[
        int, Option("--port", metavar="PORT", min=0, max=65535, help="On 127.0.0.1. 0 takes a free one.")
    ] = 0,
    read_only: Annotated[bool, Option("--read-only", help="Refuse every change.")] = False,
    browser: Annotated[bool, Option("--open", help="Open the page in the default browser.")] = False,
) -> None:
    """Serve a page that shows and corrects memories, until Ctrl-C.

    \b
    Examples:
      flink-memory ui job.yaml --open
      flink-memory ui job.yaml --read-only --port 8765
    """
    from flink_memory.inspector.server import Inspector

    with JobMemory(where, hosts=True) as target:
        wait(target.open())
        wait(target.engine.store.close())
        try:
            inspector = Inspector(target.memory, port, read_only=read_only)
        except OSError as error:
            raise InputError(
                f"Cannot listen on port {port}: {error.strerror}. Choose another --port."
            ) from None
        with inspector, suppress(KeyboardInterrupt):
            note("The inspector is at this address, which is its key too. Ctrl-C stops it.")
            print(inspector.url, flush=True)
            if browser:
                threading.Thread(target=webbrowser.open, args=[inspector.url], daemon=True).start()
            inspector.serve_forever()
