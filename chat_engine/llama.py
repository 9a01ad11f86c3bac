"""A small Llama on CTranslate2. It blocks, so a server runs it in a worker."""

import re
from collections.abc import Callable, Sequence
from itertools import takewhile

import ctranslate2
from jinja2 import TemplateError
from tokenizers.decoders import DecodeStream

from chat_engine.checkpoint import find_model
from chat_engine.interface import ChatError, ChatMessage, Finish, Notice
from chat_engine.order import in_order
from chat_engine.template import INSTRUCTION_TOKENS, Line, Template
from sayline_core.hub import first_line, read_json, reading

# So small a model does not heed "be brief". It is stopped at the first sentence's end after this.
ENOUGH_TOKENS = 24
MAX_TOKENS = 80
_SENTENCE_END = re.compile(r"(?<!\b[A-Z])(?<!\b\d)(?<!\b[DMS][rst])(?<!\bMrs)[.!?][\"”)]*$")
_REPETITION_PENALTY = 1.1
_MAX_REPEAT = 4
# CTranslate2 never forgets the state that it keeps for a set of instructions.
_MAX_KEPT_OPENINGS = 4


class Llama:
    """Raises `ModelError` if the model cannot be loaded."""

    def __init__(self, model_name: str) -> None:
        checkpoint = find_model(model_name)
        self._template = template = Template(checkpoint)
        ids = read_json(checkpoint.config).get("eos_token_id")
        ends = {template.tokenizer.token_to_id(template.marks["eos_token"])}
        self._ends = list(ends.union(ids if isinstance(ids, list) else [ids]) - {None})
        self._kept_openings: set[tuple[str, ...]] = set()
        folder = checkpoint.converted()
        with reading(folder):
            self._model = ctranslate2.Generator(str(folder), compute_type="int8", intra_threads=1)
            self.reply([("user", "Hello.")], 1, lambda _: True)  # the first run is slow

    def notices(self, lines: Sequence[Line]) -> list[Notice]:
        if self._template.fits_instructions(lines):
            return []
        message = (
            f"the demonstration model reads only the first {INSTRUCTION_TOKENS} tokens of the "
            "instructions; shorten them, or give the server --llm-url"
        )
        return [Notice("instructions_truncated", message)]

    def reply(
        self, lines: Sequence[Line], max_tokens: int | None, write: Callable[[str], bool]
    ) -> Finish:
        """`write` gets each token's text, which may be empty, and says whether to go on."""
        opening, rest = self._prompt(_in_order(self._template.trim(lines)))
        most = min(max_tokens or MAX_TOKENS, MAX_TOKENS)
        decoder = DecodeStream(skip_special_tokens=True)
        text, count, ended = "", 0, False

        def take(step: ctranslate2.GenerationStepResult) -> bool:
            nonlocal text, count, ended
            piece = decoder.step(self._template.tokenizer, step.token_id) or ""
            ended = step.token_id in self._ends or has_said_enough(text, count, piece)
            if not ended:
                text, count = text + piece, count + 1
            return ended or not write(piece)

        self._model.generate_batch(
            [rest],
            static_prompt=opening or None,
            include_prompt_in_result=False,
            max_length=most,
            end_token=self._ends,
            repetition_penalty=_REPETITION_PENALTY,
            no_repeat_ngram_size=_MAX_REPEAT + 1,
            callback=take,
        )
        return Finish(len(opening) + len(rest), count, cut_short=not ended)

    def close(self) -> None:
        """There is nothing that would outlast the process."""

    def _prompt(self, lines: list[Line]) -> tuple[list[str], list[str]]:
        """The tokens that need not be read again for each turn, and the rest."""
        instructions = [line for line in lines if line[0] == "system"]
        try:
            tokens = self._template.tokens(lines)
            unasked = self._template.tokens([*instructions, ("user", "")])
        except TemplateError as error:
            raise ChatError(f"the chat model's template failed: {first_line(error)}") from None
        pairs = zip(tokens[:-1], unasked, strict=False)
        opening = [token for token, _ in takewhile(lambda pair: pair[0] == pair[1], pairs)]
        if instructions and len(self._kept_openings) < _MAX_KEPT_OPENINGS:
            self._kept_openings.add(tuple(opening))
        if tuple(opening) not in self._kept_openings:
            return [], tokens
        return opening, tokens[len(opening) :]


def _in_order(lines: Sequence[Line]) -> list[Line]:
    """This follows trimming, which may leave the assistant's line first."""
    messages = in_order(ChatMessage(role, text) for role, text in lines)
    return [(message.role, message.text) for message in messages]


def has_said_enough(text: str, tokens: int, following: str) -> bool:
    """A reply ends at a new line, after which the model writes a list or the caller's part."""
    wants_end = "\n" in following or (tokens >= ENOUGH_TOKENS and following[:1].isspace())
    return wants_end and bool(_SENTENCE_END.search(text))
