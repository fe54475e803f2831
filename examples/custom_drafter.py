"""A drafter that guesses from a text you expect, such as an earlier answer. Wrong guesses cost only time."""

import samebits

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "The days of the week are Monday,"
EXPECTED = " Tuesday, Wednesday, Thursday, Caturday, Saturday, and Sunday."  # nearly right


class Expected:
    def __init__(self, tokens):
        self.tokens = tokens

    def propose(self, drafts):
        """Proposes what follows each place where the last token occurs. Several chains make a tree."""
        for draft in drafts:
            for place, token in enumerate(self.tokens, 1):
                if token == draft.tokens[-1]:
                    draft.extend(self.tokens[place:])


with samebits.load(NAME, draft=None) as model:
    plain = model.generate(PROMPT, max_tokens=14)
    drafter = Expected(model.encode(EXPECTED, bos=False))

with samebits.load(NAME, draft=drafter, draft_tokens=6) as model:
    drafted = model.generate(PROMPT, max_tokens=14)

for label, reply in (("plain", plain), ("drafted", drafted)):
    print(f"{label:8} {reply.stats.tokens_per_pass:.2f} tokens a pass  {reply.digest[:12]}  {reply.text!r}")
