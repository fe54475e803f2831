"""Which of two sentences does the model find likelier, and at which word does the other one lose?"""

import samebits

PAIRS = [
    ("The keys to the cabinet are on the table.", "The keys to the cabinet is on the table."),
    ("She poured the cup into the coffee.", "She poured the coffee into the cup."),
    ("The capital of Japan is Tokyo.", "The capital of Japan is Paris."),
]

with samebits.load("HuggingFaceTB/SmolLM2-135M-Instruct") as model:
    for pair in PAIRS:
        # bos=True gives the first word a log-prob too. A score is the same alone or in any batch.
        worse, better = sorted(model.score(list(pair), bos=True), key=lambda score: score.total)
        for score in (better, worse):
            print(f"{score.total:7.2f}  {''.join(score.pieces)}")

        losses = [(b.logprob - w.logprob, w.text) for b, w in zip(better.words(), worse.words(), strict=True)]
        loss, word = max(losses)
        print(f"         loses most at {word!r}, by {loss:.2f} nats\n")
