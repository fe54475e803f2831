"""/tokenize, /detokenize and /tokenizer_info, in the shapes that lm-eval and vLLM's clients use."""

from typing import Any

from samebits.api.runtime import Runtime
from samebits.openai_api.chat import chat_prompt
from samebits.openai_api.errors import ApiError
from samebits.openai_api.naming import Naming
from samebits.openai_api.schema import DetokenizeRequest, Json, TokenizeRequest


def tokenize(runtime: Runtime, naming: Naming, body: Any) -> Json:
    request = TokenizeRequest.read(body, naming)
    if request.messages is not None and request.prompt is None:
        ids = chat_prompt(runtime, request, request.messages, body.get("tools"))
    elif request.messages is None and request.prompt is not None:
        text = runtime.text("the prompt", request.prompt)
        ids = runtime.tokenizer.encode(text, "auto" if request.add_special_tokens else False)
    else:
        raise ApiError(400, "give either prompt or messages", "prompt")
    return {"tokens": ids, "count": len(ids), "max_model_len": runtime.program.context}


def detokenize(runtime: Runtime, naming: Naming, body: Any) -> Json:
    return {"prompt": runtime.tokenizer.decode(runtime.ids("tokens", DetokenizeRequest.read(body, naming).tokens))}


def named_tokens(runtime: Runtime) -> Json:
    tokenizer = runtime.tokenizer
    named = {"bos_token": tokenizer.bos_id, "eos_token": tokenizer.eos_id}
    return {name: None if token is None else tokenizer.decode([token]) for name, token in named.items()}
