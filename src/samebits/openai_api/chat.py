"""/v1/chat/completions."""

import contextlib
import hashlib
import json
from typing import Any

from samebits.api import generating, prompts
from samebits.api.runtime import Runtime
from samebits.engine.generation import GenerationJob
from samebits.errors import InputError
from samebits.openai_api.errors import ApiError
from samebits.openai_api.exchange import Choice, Exchange
from samebits.openai_api.logprobs import chat_entry
from samebits.openai_api.naming import Naming
from samebits.openai_api.schema import ChatRequest, Conversation, Function, Json, Message, NamedTool
from samebits.text.lark import Lark
from samebits.text.reasoning import open_thought, thought_rule
from samebits.text.reply_parts import ReplyParts
from samebits.text.tool_calls import Convention, convention_of

_CALL_ID_LENGTH = 9  # Mistral's templates take back no other


def chat_prompt(runtime: Runtime, request: Conversation, messages: list[Message], tools: Any) -> list[int]:
    """`tools` are those of the body itself, since a template prints their keys in the caller's order."""
    plain = [_template_message(message) for message in messages]
    return prompts.for_chat(runtime, plain, tools or None, request.date, request.chat_template_kwargs)


def _template_message(message: Message) -> Json:
    plain = message.model_dump(exclude_none=True)
    if message.role == "developer":
        plain["role"] = "system"
    if message.role == "assistant":
        plain.setdefault("content", "")
    if not message.tool_calls:
        plain.pop("tool_calls", None)
    for function in (call["function"] for call in plain.get("tool_calls", ())):
        with contextlib.suppress(ValueError, RecursionError):  # templates expect an object, not its text
            function["arguments"] = json.loads(function["arguments"])
    return plain


class ChatExchange(Exchange):
    id_prefix, whole_object, chunk_object = "chatcmpl-", "chat.completion", "chat.completion.chunk"
    request: ChatRequest

    def __init__(self, runtime: Runtime, body: Any, seed: int | None, naming: Naming, repeatable: bool) -> None:
        self.request = request = ChatRequest.read(body, naming)
        super().__init__(runtime, seed, naming, repeatable)
        if request.top_logprobs and not request.logprobs:
            raise ApiError(400, "top_logprobs needs logprobs to be true", "top_logprobs")
        given = self.options(request.top_logprobs)
        if request.max_completion_tokens is not None:
            if request.max_tokens not in (None, request.max_completion_tokens):
                raise ApiError(400, "max_tokens and max_completion_tokens disagree", "max_tokens")
            given["max_tokens"] = request.max_completion_tokens
        functions, schema = self._callable_functions(), request.response_format.output_schema()
        try:
            convention = convention_of(runtime.tokenizer) if functions else None
        except InputError as error:
            raise ApiError(400, str(error), "tools", "unsupported_parameter") from None
        prompt = chat_prompt(runtime, request, request.messages, body["tools"] if functions else None)
        if convention:
            given["grammar"] = self._grammar(convention, functions, schema, prompt)
        else:
            given["json_schema"] = schema
        [jobs] = generating.make_jobs(runtime, [prompt], False, True, request.stream, given)
        self.jobs += jobs
        thought = open_thought(runtime.tokenizer, prompt)
        self.choices = [_ChatChoice(runtime, job, request, ReplyParts(thought, convention)) for job in jobs]

    def _callable_functions(self) -> list[Function]:
        choice = self.request.tool_choice
        functions = [] if choice == "none" else [tool.function for tool in self.request.tools or ()]
        if isinstance(choice, NamedTool):
            functions = [function for function in functions if function.name == choice.function.name]
        if not functions and choice not in ("none", "auto"):
            raise ApiError(400, "tool_choice asks for a function that is not in tools", "tool_choice")
        return functions

    def _grammar(
        self, convention: Convention, functions: list[Function], schema: Json | None, prompt: list[int]
    ) -> str | None:
        request, tokenizer = self.request, self.runtime.tokenizer
        optional = request.tool_choice == "auto"
        several = request.parallel_tool_calls and not isinstance(request.tool_choice, NamedTool)
        if optional and several and schema is None and not any(function.strict for function in functions):
            return None
        lark = Lark(tokenizer)
        tools = {function.name: _arguments_schema(function) for function in functions}
        answer = convention.rule(lark, tools, several, or_text=optional and schema is None)
        if optional and schema is not None:
            answer = lark.rule(f"{answer} | {lark.json(schema)}")
        return lark.grammar(thought_rule(lark, tokenizer, prompt) + answer)


def _arguments_schema(function: Function) -> Json:
    schema = function.parameters or {"properties": {}}
    # Left open, a model adds arguments that the function does not have.
    closed = {"additionalProperties": False} if "properties" in schema else {}
    return closed | schema | {"type": "object"}


class _ChatChoice(Choice):
    def __init__(self, runtime: Runtime, job: GenerationJob, request: ChatRequest, parts: ReplyParts) -> None:
        super().__init__(runtime, job)
        self._request, self._parts = request, parts

    def opening(self) -> Json:
        return {"delta": {"role": "assistant", "content": ""}, "logprobs": None}

    def part(self, text: str, positions: range, final: bool) -> Json:
        reasoning, content = self._parts.push(text, final)
        calls = self._calls() if final else []
        said = {"content": content, "reasoning_content": reasoning, "tool_calls": calls}
        said = {name: value for name, value in said.items() if value}
        part: Json = {"delta": said}
        if not self._request.stream:
            part = {"message": {"role": "assistant", "content": None if calls else "", "refusal": None} | said}
        part["logprobs"] = None
        if self._request.logprobs:
            part["logprobs"] = {"content": [self._logprob(position) for position in positions], "refusal": None}
        if calls and self.job.finish_reason == "stop":
            part["finish_reason"] = "tool_calls"
        return part

    def _calls(self) -> list[Json]:
        """A call's id follows from the conversation, since the next prompt may hold it."""
        calls = []
        for index, call in enumerate(self._parts.calls):
            digest = hashlib.sha256(repr((self.job.tokens, index)).encode()).hexdigest()
            place = {"index": index} if self._request.stream else {}
            calls.append({**place, "id": digest[:_CALL_ID_LENGTH], "type": "function", "function": call._asdict()})
        return calls

    def _logprob(self, position: int) -> Json:
        top = self.job.top_logprobs[position] if self._request.top_logprobs else ()
        return chat_entry(self.runtime.tokenizer.spelling, self.token(position), self.job.logprobs[position], top)
