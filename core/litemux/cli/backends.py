from dataclasses import asdict

import litemux
from litemux.cli import options, terminal
from litemux.cli.progress import progress


def backends(json: options.Json = False) -> None:
    """List the backends, with their devices or what they lack."""
    with progress("Looking for devices"):
        found = litemux.backends()
    if json:
        terminal.show_json([asdict(backend) for backend in found])
        return
    rows = []
    for backend in found:
        devices = ", ".join(device.name for device in backend.devices)
        rows.append((backend.name, "yes" if backend.available else "no", devices or backend.reason))
        if backend.fix:
            rows.append(("", "", f"fix: {backend.fix}"))
    terminal.show_table(("backend", "available", "devices, or why not"), *rows)
