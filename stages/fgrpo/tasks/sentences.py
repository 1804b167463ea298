"""The sentences of a reply, and which of them do not answer the question that was asked."""

import re
from itertools import islice

SENTENCE_END = re.compile(
    r"[.!?](?=[\s*]|$)(?<![ap]\.m.)(?<!\.\..)(?<!\b(?:Dr|Mr|Ms|St|Rs|vs)\.)"
    r"(?<!\b(?:Mrs|i\.e|e\.g|U\.S)\.)(?<!\bProf\.)(?<!\bapprox\.)|[\n。]|$"
)
SELF_CORRECTION = (
    r"\b(?:wait|sorry|oops|actually|correction|or rather|I meant?|scratch that|second thought"
    r"|re-?check\w*|no(?=[,.:!])|(?:my|our|made an?(?: \w+)?|there(?: is| was|'s) an?)"
    r" (?:mistake|error)|(?:I|we) (?:forgot|missed|mis\w+ed|misread|overlooked)"
    r"|(?:I|that|this|it|which|above)(?: is| was| am|'s)"
    r" (?:wrong|incorrect|not (?:right|correct)|an? (?:mistake|error)))\b"
)
"""The words with which a reply takes back what it has said."""
_CORRECTS = re.compile(SELF_CORRECTION, re.IGNORECASE)
_ASIDE = re.compile(
    r"^\W*(?:(?:side ?)?note|aside|remark|tip|bonus|check|verification|P\.?S)[*.]*:"
    r"|^\W*(?:by the way|for comparison|to (?:check|verify)|as a check|had|suppose|were)\b"
    r"|\bif\b.*\b(?:instead|were|had|would)\b|\bwould\b.*\b(?:if|instead)\b|\bwould have\b"
    r"|^\W*if\b.*\banswer is|^\W*(?:note that|(?:for|with) \W?\d).*\bwould\b"
    r"|\b(?:common|typical|frequent) \w* ?(?:mistake|error|misconception|pitfall|trap|slip)",
    re.IGNORECASE,
)
_NEXT_QUESTION = re.compile(
    r"\n(?:[ #*\[]{0,8}+(?:(?:New|Next|Another) )?(?:[Qq]uestion|[Pp]roblem|Exercise|Q|Instruction"
    r"|User|Human|问题)(?: ?#?\d{1,3})?\*{0,2}(?:[:.\]\uff1a]|(?=\n))"
    r"|(?=\n(?!Question|Problem)[A-Z][^\n?]{10,600}+\?))"
)
_OWN_THOUGHT = re.compile(r"\b(?:I|we|let|wait|hmm|but|so|check|is (?:it|that|this))\b", re.I)
_ANSWERED = re.compile(r"\\boxed\{[^}]|</answer>|#### ?[-$\d]|(?i:answer)(?: is|\**:)\W{0,9}\w")
NUMBER = re.compile(r"\d+(?:,\d{3})*(?:\.\d+)?")
_LONGEST_SENTENCE, _MOST_QUESTIONS = 300, 8


def is_aside(text: str, start: int) -> bool:
    """Whether the sentence around this place is a note, a supposition or a common mistake."""
    before = text[max(0, start - _LONGEST_SENTENCE) : start]
    line = before.rpartition("\n")[2]
    ends = [end.end() for end in SENTENCE_END.finditer(line) if end[0]]
    after = SENTENCE_END.split(text[start : start + _LONGEST_SENTENCE], maxsplit=1)[0]
    sentence = line[ends[-1] if ends else 0 :] + after
    return bool(_ASIDE.search(sentence)) and not _CORRECTS.search(before + after)


def own_words(reply: str, question: str) -> str:
    """The reply without a copy of the question, and up to any question that the model makes up.

    A new question has a label such as "Question:", or is a paragraph that asks something. It must
    follow a marked answer or bring numbers of its own; without a label, both.
    """
    reply, question = _spaced(reply), _spaced(question.strip())
    if " " in question:
        reply = reply.replace(question, " ")
    reply = reply.replace(" Question: ", "\nQuestion: ")
    for found in islice(_NEXT_QUESTION.finditer(reply), _MOST_QUESTIONS):
        before, asked = reply[: found.start()], reply[found.end() :].lstrip().partition("\n")[0]
        asked = asked.rpartition("?")[0] or asked
        answered, known = _ANSWERED.search(before), NUMBER.findall(before)
        is_new = known and set(NUMBER.findall(asked)) - {*known, *NUMBER.findall(question)}
        if found[0].strip():
            if answered or (is_new and question):
                return before
        elif answered and is_new and not _OWN_THOUGHT.search(asked):
            return before
    return reply


def _spaced(text: str) -> str:
    """The text with plain spaces in place of the no-break and thin ones that some models write."""
    return text.replace("\u00a0", " ").replace("\u2009", " ").replace("\u202f", " ")
