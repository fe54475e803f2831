"""How one reply is chosen and ended."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Settings:
    """The defaults are neutral and greedy."""

    max_tokens: int | None = None
    temperature: float = 0.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    logit_bias: dict[int, float] = field(default_factory=dict)
    stop: tuple[str, ...] = ()
    ignore_eos: bool = False
    top_logprobs: int = 0
    hidden_states: tuple[int, ...] = ()
    n: int = 1
    grammar: str | None = None  # in llguidance's Lark; a JSON schema is turned into one
