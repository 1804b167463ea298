import re

# The prompt has opened the thinking.
FORM = re.compile(r"[^<]+</think>\s*<answer>[^<]+</answer>\s*")


def well_formed(response: str) -> bool:
    return bool(FORM.fullmatch(response))
