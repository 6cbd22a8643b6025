from typing import Any

import typer

from litemux.cli import options, terminal
from litemux.cli.lineup import lineup

_SHADES = " .:-=+*#%@"
_SECONDS_EACH = 0.1


def demo(backend: options.Backends = None, json: options.Json = False) -> None:
    """Classify a built-in picture on each usable backend."""
    from litemux.demo import DIGIT, MODEL, picture
    from litemux.timing import measure

    image = picture()
    if not json:
        rows = (image[0, ::2, :, 0] * (len(_SHADES) - 1)).round().astype(int)
        terminal.show(*("".join(_SHADES[shade] for shade in row) for row in rows), "")
    results: list[dict[str, Any]] = []
    untuned = {} if backend else {"usage": "fast_single_answer"}
    with lineup(MODEL, backend, common=untuned) as (models, skipped):
        for title, model in models.items():
            scores = model.run(image)[0][0]
            seconds = measure(model.run, [image], _SECONDS_EACH).median
            answer = {"digit": int(scores.argmax()), "score": float(scores.max()), "seconds": seconds}
            results.append({"backend": title, "device": model.report.device, **answer})
    if json:
        terminal.show_json({"results": results, "skipped": skipped})
    else:
        terminal.show_table(
            ("backend", "digit", "score", "ms", "device"),
            *(
                (r["backend"], r["digit"], f"{r['score']:.4f}", f"{r['seconds'] * 1e3:.3f}", r["device"])
                for r in results
            ),
        )
        terminal.show_skipped(skipped)
        terminal.show("", "`litemux backends` says what the other backends need.")
    if any(result["digit"] != DIGIT for result in results):
        terminal.fail(f"the picture shows a {DIGIT}")
        raise typer.Exit(1)
