"""`samebits serve`."""

import ipaddress
import os
from typing import Annotated

from typer import Option

from samebits.cli import terminal
from samebits.cli.loading import load
from samebits.cli.options import DEFAULT_MODEL, EngineOptions, ModelName, ModelOptions
from samebits.errors import InputError, SamebitsError
from samebits.openai_api import MISSING_EXTRA


def serve(
    loading: ModelOptions,
    engine: EngineOptions,
    name: ModelName = DEFAULT_MODEL,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    served_name: Annotated[str | None, Option(help="What requests call the model. By default, as -m does.")] = None,
    api_key: Annotated[
        str | None, Option(help="Require this bearer token. SAMEBITS_API_KEY sets it out of sight of other users.")
    ] = None,
    max_body: Annotated[str, Option(metavar="SIZE", help="A larger request gets 413.")] = "16MB",
    max_queue: Annotated[int, Option(min=1, help="The most replies running or waiting. More get 429.")] = 1024,
    drain_seconds: Annotated[int, Option(min=0, help="How long open requests may go on after SIGTERM.")] = 600,
) -> None:
    """Serve OpenAI's API for chat and text completions."""
    try:
        from samebits.server import running
        from samebits.server.service import Options
    except ModuleNotFoundError:
        raise SamebitsError(MISSING_EXTRA) from None
    from samebits.api.memory import read_size

    # typer would take an empty variable, as a failed $(...) leaves it, for no key at all.
    api_key = os.environ.get("SAMEBITS_API_KEY") if api_key is None else api_key
    if api_key is not None and not (api_key := api_key.strip()):
        raise InputError("the API key is empty")
    body_bytes = read_size("--max-body", max_body)
    with running.bind(host, port) as listener, load(name, loading, engine) as model:
        options = Options(served_name or name, api_key, body_bytes, max_queue)
        server = running.make_server(model, options, drain_seconds, terminal.note)
        if api_key is None and not ipaddress.ip_address(listener.getsockname()[0]).is_loopback:
            terminal.note("warning: there is no API key, so whoever can reach this address can use the model")
        with running.draining_on_sigterm(server):
            terminal.note(f"serving {options.name} at {running.url_of(listener)}/v1, fingerprint {model.fingerprint}")
            server.run([listener])
