"""The built-in prompts. They invite replies that no model is sure of, where small differences show."""

TEXTS = (
    "The ferry left an hour late, and by the time it had cleared the harbour wall most of the passengers had gone "
    "below. Only the cook stayed on deck, because she had noticed that",
    "def median(values):\n    ordered = sorted(values)\n    middle = len(ordered) // 2\n    # An even count",
    "Three things to know before you plant a pear tree in clay soil: first,",
)
