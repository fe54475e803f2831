"""Text to token ids and back: tokenizers, chat templates, scoring splits and streamed replies."""

from samebits.text.reply import ReplyText
from samebits.text.scheme import TOKENIZER_FILES
from samebits.text.scored import ScoredText
from samebits.text.tokenizer import Tokenizer
from samebits.text.words import Word, group_words

__all__ = ["TOKENIZER_FILES", "ReplyText", "ScoredText", "Tokenizer", "Word", "group_words"]
