from litemux.cli import options, terminal


def schema(json: options.Json = True) -> None:
    """Print the JSON Schema of a config file."""
    from litemux import config

    terminal.show_json(config.schema())
