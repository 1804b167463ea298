"""A prompt as a model will see it."""

from pathlib import Path

from fgrpo.config.models import Model
from fgrpo.formats.problems import Prompt
from fgrpo.progress import Reporter


def preview(
    prompt: Prompt, model: Model | None, root: Path, trusted: bool, report: Reporter
) -> str:
    """The very tokens that sampling starts from, special ones too, as text."""
    if prompt.stop:
        report.note(f"Responses stop at {', '.join(map(repr, prompt.stop))}.")
    if model is None or not model.source:
        report.note("No tokenizer is at hand, so no chat template or special token is shown.")
        turns = (f"[{message['role']}]\n{message['content']}" for message in prompt.prompt)
        return "\n".join(turns) if prompt.chat else prompt.raw_text
    from fgrpo.model.codec import Codec, load_tokenizer
    from fgrpo.model.source import locate_tokenizer

    codec = Codec(load_tokenizer(locate_tokenizer(model, root), trusted))
    (tokens,) = codec.encode_prompts([prompt])
    report.note(f"Problem {prompt.problem_id} is {len(tokens):,} tokens for {model.source}.")
    return str(codec.tokenizer.decode(tokens.tolist(), clean_up_tokenization_spaces=False))
