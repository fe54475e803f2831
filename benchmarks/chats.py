"""Requests from a file of questions, and the check that drafting changed no reply."""

import argparse
import json
import sys
from pathlib import Path

from contenders import BF16, SAMPLED
from engines import Request
from measure import CHAT, Result


def chat_requests(checkpoint: Path, args: argparse.Namespace) -> list[Request]:
    """Every engine gets the same ids, so that no difference in templates reaches the timings."""
    from transformers import AutoTokenizer  # here, because every worker imports this module

    tokenizer = AutoTokenizer.from_pretrained(checkpoint)
    lines = [line for line in args.prompts.read_text(encoding="utf-8").split("\n") if line.strip()]
    chats = [[{"role": "user", "content": json.loads(line)["prompt"]}] for line in lines[:: args.every]]
    prompts = tokenizer.apply_chat_template(chats, add_generation_prompt=True, return_dict=False)
    return [Request(token_ids, args.max_tokens, ignore_eos=False) for token_ids in prompts]


def check_digests(results: list[Result]) -> None:
    greedy = [r for r in results if r.contender.engine == "samebits" and r.contender.label not in (SAMPLED, BF16)]
    for result in greedy[1:]:
        for index, (plain, drafted) in enumerate(zip(greedy[0].replies[CHAT], result.replies[CHAT], strict=True)):
            if plain.digest != drafted.digest:
                sys.exit(f"{result.contender} changed the reply to prompt {index + 1}")
