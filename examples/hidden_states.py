"""Follows the word "bank" through the layers: it starts as one vector, and its two meanings drift apart."""

import numpy as np

import samebits

MONEY, MORE_MONEY = "She paid her salary into the bank", "He asked for a loan at the bank"
RIVER = "They moored the boat on the muddy river bank"


def cosine(a, b):
    return a @ b / np.linalg.norm(a) / np.linalg.norm(b)


with samebits.load("HuggingFaceTB/SmolLM2-135M-Instruct") as model:
    # Each is [layers + 1, tokens, width], of which the last token is kept. Layer 0 is the embedding.
    money, more_money, river = (model.hidden_states(model.encode(text))[:, -1] for text in (MONEY, MORE_MONEY, RIVER))
    print("layer  same meaning  other meaning")
    for layer in range(0, len(money), 5):
        print(f"{layer:5}  {cosine(money[layer], more_money[layer]):12.3f}  {cosine(money[layer], river[layer]):13.3f}")

    # A reply can bring the states that predicted its tokens. Reading the text afterwards gives the same bits.
    reply = model.generate(RIVER, max_tokens=8, hidden_states=[15])
    afterwards = model.hidden_states(reply.prompt_token_ids + reply.token_ids)[15, len(reply.prompt_token_ids) - 1 : -1]
    print("Equal while generating and afterwards:", np.array_equal(reply.hidden_states[0], afterwards))
