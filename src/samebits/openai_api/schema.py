"""The request bodies. A parameter that is not listed is refused, since it might have changed the answer."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from samebits.openai_api.errors import ApiError
from samebits.openai_api.naming import Naming

MOST_SAMPLES = 128
MOST_CHOICES = 1024  # prompts times n
MOST_TOP_LOGPROBS = 20
MOST_TOOLS = 128

Count = Annotated[int, Field(ge=0)]
Penalty = Annotated[float, Field(ge=-2, le=2)]
Share = Annotated[float, Field(ge=0, le=1)]
TopCount = Annotated[int, Field(ge=0, le=MOST_TOP_LOGPROBS)]
Json = dict[str, Any]
# With fail_fast, a long list of the wrong kind makes one complaint and not one for each item.
TokenIds = Annotated[list[int], Field(fail_fast=True)]
Texts = Annotated[list[str], Field(fail_fast=True)]


class Part(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        """Clients send null for what they leave out."""
        return {key: value for key, value in given.items() if value is not None} if isinstance(given, dict) else given


class Body(Part):
    model: str | None = None

    @classmethod
    def read(cls, body: Any, naming: Naming) -> Self:
        if not isinstance(body, dict):
            raise ApiError(400, "the body must be a JSON object")
        try:
            request = cls.model_validate(body)
        except ValidationError as error:
            raise _refusal(error) from None
        if request.model is not None:
            naming.require(request.model)
        return request


def _refusal(error: ValidationError) -> ApiError:
    # Each member of a union complains, and the one that got furthest is the one that was meant.
    problems = error.errors(include_url=False, include_input=False)
    first = max((each for each in problems if each["loc"][:1] == problems[0]["loc"][:1]), key=lambda e: len(e["loc"]))
    steps = [step for step in first["loc"] if step not in ("str", "NamedTool") and "[" not in str(step)]
    param = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps)[1:200]
    if first["type"] == "extra_forbidden":
        return ApiError(400, f"the parameter {param} is not supported", param, "unsupported_parameter")
    return ApiError(400, f"{param or 'the body'}: {first['msg']:.300}", param or None)


class StreamOptions(Part):
    include_usage: bool = False
    include_obfuscation: bool = False


class JsonSchema(Part):
    name: str = ""
    description: str = ""
    definition: Json = Field({}, alias="schema")
    strict: bool = True  # it always is


class ResponseFormat(Part):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: JsonSchema | None = None

    def output_schema(self) -> Json | None:
        if (self.type == "json_schema") != (self.json_schema is not None):
            raise ApiError(400, 'the type "json_schema" and the key json_schema go together', "response_format")
        if self.json_schema:
            return self.json_schema.definition
        return {"type": "object"} if self.type == "json_object" else None


class Generation(Body):
    max_tokens: Count | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    top_p: Share | None = None
    n: Annotated[int, Field(ge=1, le=MOST_SAMPLES)] = 1
    seed: Annotated[int, Field(ge=-(1 << 63), lt=1 << 64)] | None = None
    stop: str | Texts | None = None
    presence_penalty: Penalty | None = None
    frequency_penalty: Penalty | None = None
    logit_bias: dict[str, Annotated[float, Field(ge=-100, le=100)]] | None = None
    response_format: ResponseFormat = ResponseFormat(type="text")
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    # Beyond OpenAI's, spelled as other servers spell them:
    top_k: Annotated[int, Field(ge=-1)] | None = None
    min_p: Share | None = None
    repetition_penalty: float | None = None
    ignore_eos: bool | None = None
    return_token_ids: bool = False
    # Requests that differ in these share nothing in the server's caches:
    user: str | None = None
    safety_identifier: str | None = None
    # These cannot change the answer, and are not used:
    metadata: Json | None = None
    store: bool | None = None
    service_tier: str | None = None
    prediction: Json | None = None
    prompt_cache_key: str | None = None
    prompt_cache_retention: str | None = None
    prompt_cache_options: Json | None = None


class CompletionRequest(Generation):
    prompt: str | TokenIds | Texts | Annotated[list[TokenIds], Field(fail_fast=True)]
    max_tokens: Count = 16
    suffix: str | None = None
    echo: bool = False
    logprobs: TopCount | None = None
    best_of: Literal[1] | None = None


class TextPart(Part):
    type: Literal["text"]
    text: str
    cache_control: Json | None = Field(None, exclude=True)


class FunctionCall(Part):
    model_config = ConfigDict(extra="ignore")
    name: str
    arguments: str


class PastCall(Part):
    model_config = ConfigDict(extra="ignore")
    id: str | None = None
    type: Literal["function"] = "function"
    function: FunctionCall


class Message(Part):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | Annotated[list[TextPart], Field(fail_fast=True)] | None = None
    name: str | None = None
    reasoning_content: str | None = None
    tool_calls: Annotated[list[PastCall], Field(fail_fast=True)] | None = None
    tool_call_id: str | None = None
    # Clients send these back with a reply:
    annotations: list[Any] | None = Field(None, exclude=True)
    parsed: Any = Field(None, exclude=True)


class FunctionName(Part):
    name: Annotated[str, Field(pattern=r"^[a-zA-Z0-9_.-]{1,128}$")]


class Function(FunctionName):
    description: str | None = None
    parameters: Json | None = None
    strict: bool | None = None


class Tool(Part):
    type: Literal["function"]
    function: Function


class NamedTool(Part):
    type: Literal["function"]
    function: FunctionName


class Conversation(Part):
    tools: Annotated[list[Tool], Field(max_length=MOST_TOOLS)] | None = None
    chat_template_kwargs: Json | None = None
    date: str | None = None


Messages = Annotated[list[Message], Field(min_length=1, fail_fast=True)]


class ChatRequest(Generation, Conversation):
    messages: Messages
    max_completion_tokens: Count | None = None
    logprobs: bool = False
    top_logprobs: TopCount = 0
    tool_choice: Literal["none", "auto", "required"] | NamedTool = "auto"
    parallel_tool_calls: bool = True
    modalities: Annotated[list[Literal["text"]], Field(max_length=1)] | None = None


class TokenizeRequest(Body, Conversation):
    prompt: str | None = None
    messages: Messages | None = None
    add_special_tokens: bool = True


class DetokenizeRequest(Body):
    tokens: TokenIds
