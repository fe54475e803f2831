"""A real server on loopback, and tiny models that have the tokens and templates of tool-calling families."""

import contextlib
import dataclasses
import http.client
import json
import threading
import time

import openai
from support import load_plain, tiny

from samebits.server import running
from samebits.server.local import LocalService
from samebits.server.service import Options
from samebits.text import Tokenizer
from samebits.text.byte_source import byte_source
from samebits.text.json_scheme import JsonScheme

NAME = "tiny/model"
CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
HELLO = [{"role": "user", "content": "Hello"}]
_TURNS = (
    "{% if tools %}{{ tools | tojson }}{% endif %}{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}"
    "{% for call in m.tool_calls %}{% set f = call.function %}CALL{% endfor %}<|im_end|>{% endfor %}"
    "<|im_start|>assistant\n{{ opening }}"
)
_OBJECT = '{"name": "{{ f.name }}", "KEY": {{ f.arguments | tojson }}}'
# How each writes a call, its control tokens, and its other added tokens.
DIALECTS = {
    "hermes": (
        f"<tool_call>\n{_OBJECT.replace('KEY', 'arguments')}\n</tool_call>",
        [],
        ["<tool_call>", "</tool_call>", "<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"],
    ),
    "thinker": ("<tool_call>" + _OBJECT.replace("KEY", "arguments"), [], ["<think>", "</think>"]),
    "llama": (_OBJECT.replace("KEY", "parameters"), ["<|python_tag|>"], []),
    "mistral-list": (f"[TOOL_CALLS][{_OBJECT.replace('KEY', 'arguments')}]", ["[TOOL_CALLS]"], []),
    "mistral-named": ("[TOOL_CALLS]{{ f.name }}[ARGS]{{ f.arguments | tojson }}", ["[TOOL_CALLS]", "[ARGS]"], []),
}


def load_dialect(dialect, **options):
    call, controls, others = DIALECTS[dialect]
    added = [{"content": text, "special": text in controls} for text in controls + others]
    templates = {"default": _TURNS.replace("CALL", call)}
    tokenizer = Tokenizer(JsonScheme(dataclasses.replace(byte_source(), added_tokens=added, chat_templates=templates)))
    return load_plain(dataclasses.replace(long_tiny(), tokenizer=tokenizer), threads=1, **options)


def long_tiny(**config):
    return tiny(**{"max_position_embeddings": 1024, "vocab_size": 270, **config})


class Served:
    def __init__(self, model, port, log):
        self.model, self.port, self.log, self.url = model, port, log, f"http://127.0.0.1:{port}"
        direct = openai.DefaultHttpxClient(trust_env=False)
        self.client = openai.OpenAI(base_url=f"{self.url}/v1", api_key="none", max_retries=0, http_client=direct)

    def chat(self, messages=HELLO, **options):
        return self.client.chat.completions.create(model=NAME, messages=messages, **options)

    def complete(self, prompt, **options):
        return self.client.completions.create(model=NAME, prompt=prompt, **options)

    def send(self, path, body=None, **headers):
        """Gives the connection, with the response unread."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        data = json.dumps(body) if isinstance(body, dict) else body
        connection.request("GET" if body is None else "POST", path, data, headers)
        return connection

    def ask(self, path, body=None, **headers):
        with contextlib.closing(self.send(path, body, **headers)) as connection:
            response = connection.getresponse()
            text = response.read().decode()
        return response.status, json.loads(text) if "json" in response.headers["content-type"] else text

    def metric(self, name):
        lines = self.ask("/metrics")[1].splitlines()
        return next((float(line.split()[-1]) for line in lines if line.startswith(f"samebits_{name} ")), 0)


def serving(model, api_key=None, max_body=1 << 20, max_queue=1024, drain_seconds=5, name=NAME):
    return serving_with(model, LocalService(model, Options(name, api_key, max_body, max_queue)), drain_seconds)


@contextlib.contextmanager
def serving_with(model, service, drain_seconds=5):
    log = []
    with model, running.bind("127.0.0.1", 0) as listener:
        server = running.make_server(service, drain_seconds, log.append)
        served = Served(model, listener.getsockname()[1], log)
        served.server = server
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            with served.client:
                yield served
        finally:
            server.should_exit = True
            thread.join()


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)


def joined(chunks, field, index=0):
    choices = [choice for chunk in chunks for choice in chunk.choices if choice.index == index]
    return "".join(getattr(getattr(choice, "delta", choice), field, None) or "" for choice in choices)
