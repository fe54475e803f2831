"""`samebits serve`."""

import contextlib
import ipaddress
import os
from typing import Annotated

from typer import Option

from samebits.cli import terminal
from samebits.cli.loading import load, on_ray
from samebits.cli.options import DEFAULT_MODEL, EngineOptions, ModelName, ModelOptions, RayAddress
from samebits.errors import InputError, SamebitsError
from samebits.openai_api import MISSING_EXTRA


def serve(
    loading: ModelOptions,
    engine: EngineOptions,
    name: ModelName = DEFAULT_MODEL,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    served_name: Annotated[
        str | None, Option(help="What requests call the model. By default, -m less any folders.")
    ] = None,
    api_key: Annotated[
        str | None, Option(help="Require this bearer token. SAMEBITS_API_KEY sets it out of sight of other users.")
    ] = None,
    max_body: Annotated[str, Option(metavar="SIZE", help="A larger request gets 413.")] = "16MB",
    max_queue: Annotated[int, Option(min=1, help="The most replies running or waiting. More get 429.")] = 1024,
    drain_seconds: Annotated[int, Option(min=0, help="How long open requests may go on after SIGTERM.")] = 600,
    ray: RayAddress = None,
    replicas: Annotated[
        int | None,
        Option(min=1, max=4096, help="With --ray: copies of the model. By default, one for each GPU or machine."),
    ] = None,
) -> None:
    """Serve OpenAI's API for chat and text completions."""
    try:
        from samebits.server import running
        from samebits.server.local import LocalService
        from samebits.server.service import Options, Service
    except ModuleNotFoundError:
        raise SamebitsError(MISSING_EXTRA) from None
    from samebits.api.memory import read_size
    from samebits.api.ranks import join

    if replicas and ray is None:
        raise InputError("--replicas needs --ray")
    # typer would take an empty variable, as a failed $(...) leaves it, for no key at all.
    api_key = os.environ.get("SAMEBITS_API_KEY") if api_key is None else api_key
    if api_key is not None and not (api_key := api_key.strip()):
        raise InputError("the API key is empty")
    body_bytes = read_size("--max-body", max_body)
    options, leader = Options(served_name, api_key, body_bytes, max_queue), None
    with running.bind(host, port) as listener, contextlib.ExitStack() as stack:
        service: Service
        if ray is None:
            service = LocalService(stack.enter_context(load(name, loading, engine)), options)
            leader = join(engine.tensor_parallel, engine.pipeline_parallel)
        else:
            copies = stack.enter_context(on_ray(ray, replicas, name, loading, engine))
            from samebits.server.replicas import serving_replicas

            service = stack.enter_context(serving_replicas(copies, options))
        server, card = running.make_server(service, drain_seconds, terminal.note), service.card
        if leader:  # without one of its ranks, it could only answer with errors
            leader.on_failure = lambda: setattr(server, "should_exit", True)
        if api_key is None and not ipaddress.ip_address(listener.getsockname()[0]).is_loopback:
            terminal.note("warning: there is no API key, so whoever can reach this address can use the model")
        with running.draining_on_sigterm(server):
            terminal.note(
                f"serving {card.naming.name} at {running.url_of(listener)}/v1, fingerprint {card.fingerprint}"
            )
            server.run([listener])
        if leader and leader.failure:
            raise leader.failure
