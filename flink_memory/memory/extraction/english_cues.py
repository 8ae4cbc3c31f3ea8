"""Finds a value in a statement, and judges from the words around it what is being said of it.

A small model copies values well, but cannot be trusted with whose they are, or with questions and
negation. The cues here are English. In other languages a value must still occur in the statement, and
outside a question.
"""

from __future__ import annotations

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum

import Stemmer

from flink_memory.memory.types.facts import Attribute


class Stance(Enum):
    HOLDS = "holds"
    ENDED = "ended"
    #: Asked about, wished for, denied or merely mentioned.
    UNSAID = "unsaid"


@dataclass(frozen=True)
class Mention:
    stance: Stance
    #: The person or animal that it is said of, as in "sister". None is the writer.
    owner: str | None
    sentence: str
    #: It follows "from": an origin, which gives way to any other value.
    origin: bool = False
    #: The name that took its place, in "from this to That".
    successor: str | None = None


def _any(words: str) -> str:
    """A pattern for any of the words or phrases, whole. An underscore stands for a space."""
    return r"\b(?:" + "|".join(words.split()).replace("_", " ") + r")\b"


_WORD = re.compile(r"[\u0e00-\u0e7f\u3040-\u9fff\uac00-\ud7af]|[^\W_\u0e00-\u0e7f\u3040-\ud7af]+")
# A stop inside a word, or after an abbreviation such as "St" or "Dr", does not end a sentence.
_SENTENCE = re.compile(r"(?:[^.!?;\n。]+|[.!?](?=\w)|(?<=\b[DFMS][rst])\.)+[.!?;。]*")
_FILLER = frozenset(["a", "an", "the", "to", "of", "in", "at", "my", "is", "am", "be", "and", "with", "for"])
#: How far from a value cues are looked for, in characters, and how many of its occurrences are judged.
_REACH, _OCCURRENCES = 240, 8

_PEOPLE = _any(
    "(?:brother|sister|mother|father|son|daughter)(?:-in-law)?s? mum mom dad parents? wife husband partner "
    "spouse (?:boy|girl)?friends? fianc[eé]e? kids? child children baby cousins? aunt uncle niece nephew "
    "grand(?:ma|pa|mother|father|son|daughter|parents) colleagues? co-?workers? boss manager neighbou?rs? "
    "(?:room|flat|house|class|team)mates? landlord client teacher doctor ex buddy guests?"
)
_ANIMALS = _any("dogs? cats? pupp(?:y|ies) kittens? horse rabbit parrot hamster pets?")
_SUBJECT = re.compile(
    rf"(?P<self>{_any('i im ive we call_me')})"
    rf"|\b(?:my|our|a|his|her) (?:\w+ ){{0,2}}?(?P<being>{_PEOPLE}|{_ANIMALS})"
    rf"|^\W*(?P<bare>{_PEOPLE})"
    rf"|(?P<mine>{_any('my our')})"
    rf"|(?P<pronoun>{_any('he she they his their (?<!thank_)you(?!_know|_see)')})"
    rf"|(?P<named>(?-i:\b[A-Z][a-z]+)) (?:just |now |also )?"
    + _any("lives works loves likes hates speaks drives owns is_allergic is_an?(?=_\\w+\\W*$)"),
    re.IGNORECASE,
)
_OBJECT_AFTER = re.compile(
    _any("with for to near like of from have got adopted told visit(?:ed|ing)?") + " $"
)
_OPENING = r"^\W*(?:" + _any("hi hey hello ok okay so and but also now please just then thanks") + r"\W+)*"
_REQUEST = re.compile(
    _OPENING
    + _any(
        "find show recommend suggest book search look_(?:up|for) looking_for tell give list get order send "
        "write translate explain help plan remind check compare make play set what whats where when which "
        "who why how any (?:can|could|would|will|do|did|are|have)_(?:you|i|we) is_(?:there|it) does should"
    )
)
_ASKING = re.compile(_any("can could would will do did does should shall am are have if whether") + " $")
_SUPPOSING = re.compile(_any("if wish suppose imagine pretend maybe perhaps whether") + r"(?: that| only)? $")
_NOT_YET = re.compile(
    _any(
        "might may thinking considering hop(?:e|ing) wish dream(?:ing)? plan(?:ning)? wants?_to wanna "
        "(?:love|like)_to(?=_(?:live|move|be|work|visit|try|go|have|get)) looking_for need visit(?:ed|ing)? "
        "trip holiday vacation flying flight travell?ing wonder(?:ing)?"
    )
)
_IMPERSONAL = re.compile(_OPENING + _any("the that this(?!_is) there those these"))
_FIRST_PERSON = re.compile(_any("i im ive me my mine we us our"))
_TURN = re.compile(_any("but though although however now(?=_\\w) so because instead") + r"|[:—–]| - ")
_NEGATION = re.compile(_any("not no never cannot dont cant neither nor") + "(?! only| just)|n't\\b")
_OVER = re.compile(
    _any(
        "no_longer stopped quit g[ai]ve(?:n)?_up (?<!'m_)(?<!am_)(?<!got_)used_to left sold outgr[eo]wn? "
        "grew_out_of cancell?ed formerly former previously"
    )
)
_CHANGE = re.compile(_any("any_?more any_longer now these_days after_all"))
_DISTASTE = re.compile(
    _any("hates? dislikes? detest loathe sick_of tired_of")
    + r"|(?:n't|\bnot|\bcannot|\bcant|\bdont|no longer) (?:\w+ )?"
    + _any("stand bear like enjoy love fan into keen")
)
_MOVING = re.compile(
    _any("mov(?:ed|ing) relocat(?:ed|ing) switch(?:ed|ing) changed upgraded went transferred")
)
_SUCCESSOR = re.compile(r" to ([A-ZÀ-Þ][\w-]*(?: [A-ZÀ-Þ][\w-]+){0,3})")
_LIKING = re.compile(_any("loves? loved likes? liked enjoys? enjoyed adore miss") + " $")
_MEAL = re.compile(_any("drink drank ate had ordered cooked tried") + r" (?:an? |some |the )?$")
_AVERSION = re.compile(r"allerg|intoleran|dislik|hate|avoid|restrict|sensitiv")
_TASTE = re.compile(r"(?<!dis)like|love|enjoy|hobb|interest|favou?rite|prefer|sport")
_INTENTION = re.compile(r"goal|plan|wish|want|need|trip|travel|destination|budget|request|issue|problem")
_KIN = re.compile(r"\bpets?\b|animal|family|partner|spouse|child|\bkids?\b|relative|contact")


def stems(text: str) -> list[str]:
    """The words of a text, in a form that ignores case, inflection and filler."""
    words = _WORD.findall(unicodedata.normalize("NFKC", text).lower())
    return Stemmer.Stemmer("english", 0).stemWords([w for w in words if w not in _FILLER] or words)


def is_aversion(attribute: str) -> bool:
    """Whether its values are things that the owner keeps away from, so that "can't eat" affirms one."""
    return bool(_AVERSION.search(attribute.lower()))


def is_taste(attribute: str) -> bool:
    return bool(_TASTE.search(attribute.lower()))


class Passage:
    """A statement's text, indexed by word."""

    def __init__(self, text: str) -> None:
        text = unicodedata.normalize("NFKC", text).replace("’", "'")
        self._sentences = [" ".join(sentence.split()) for sentence in _SENTENCE.findall(text)]
        self._words: list[tuple[str, int, int, int]] = []
        self._places: defaultdict[str, list[int]] = defaultdict(list)
        stemmer = Stemmer.Stemmer("english", 0)
        for number, sentence in enumerate(self._sentences):
            for word in _WORD.finditer(sentence):
                if word[0].lower() not in _FILLER or (word[0] == "A" and word.start()):
                    stem = stemmer.stemWord(word[0].lower())
                    self._places[stem].append(len(self._words))
                    self._words.append((stem, number, word.start(), word.end()))

    def mentions(self, value: str, attribute: Attribute) -> Iterator[Mention]:
        """What is said at each place where the value's words stand together, in any order."""
        wanted = set(stems(value))
        if not wanted or not wanted <= self._places.keys():
            return
        rarest = min(sorted(wanted), key=lambda stem: len(self._places[stem]))
        spread = len(stems(value)) + 2
        for place in self._places[rarest][-_OCCURRENCES:]:
            near = [w for w in self._words[max(place - spread, 0) : place + spread + 1] if w[0] in wanted]
            if {word[0] for word in near} == wanted:
                _, number, start, end = self._words[place]
                if len(wanted) > 1:
                    start = min(word[2] for word in near if word[1] == number)
                    end = max(word[3] for word in near if word[1] == number)
                yield self._judge(number, start, end, attribute)

    def _judge(self, number: int, start: int, end: int, attribute: Attribute) -> Mention:
        whole = self._sentences[number]
        before, after = whole[max(start - _REACH, 0) : start], whole[end : end + _REACH].lower()
        sentence = (before + whole[start:end]).lower() + after
        about = f"{attribute.name} {attribute.description}".lower().replace("_", " ")
        subject = _subject(before)
        lead = before[: subject.start()].lower() if subject else ""
        clause = before[subject.start() if subject else 0 :].lower()
        owner = None
        said = True
        if subject is None or subject["mine"]:
            # "My" may be part of a question: "what is my nearest ...". After a comma it starts afresh.
            opening = lead.rpartition(",")[2] + clause
            asks = whole.endswith("?") and "," not in after and not (subject and not lead)
            said = not asks and not _REQUEST.match(opening.rpartition(",")[2]) and not _REQUEST.match(opening)
            if _IMPERSONAL.match(sentence) and not _FIRST_PERSON.search(sentence):
                said = said and bool(set(stems(attribute.name)) & set(stems(sentence)))
        elif subject["pronoun"]:
            earlier = self._sentences[number - 1][-_REACH:] if number else ""
            beings = [_being(m) for m in _SUBJECT.finditer(f"{earlier} {lead}") if _being(m)]
            owner = beings[-1] if beings and subject["pronoun"].lower() != "you" else None
            said = owner is not None
        else:
            owner = _being(subject)
        if subject and (_ASKING.search(lead) or _SUPPOSING.search(lead)):
            said = False
        if subject and any(_REQUEST.match(part) for part in re.split(r",| - |[:—–]", clause)[1:]):
            said = False
        if owner and (_KIN.search(about) or set(stems(owner)) & set(stems(attribute.name))):
            owner = None  # The attribute is about them: a pet, a partner's name.
        stance = _stance(clause, after, attribute.name, about) if said else Stance.UNSAID
        if stance is Stance.HOLDS and _is_passing(clause, attribute):
            stance = Stance.UNSAID
        origin = clause.endswith("from ")
        successor = _SUCCESSOR.match(whole, end) if origin and stance is Stance.ENDED else None
        return Mention(stance, owner, sentence, origin, successor[1] if successor else None)


def _being(subject: re.Match[str]) -> str | None:
    return (subject["being"] or subject["bare"] or "").lower() or subject["named"]


def _subject(before: str) -> re.Match[str] | None:
    """The last word before the value that says who is being spoken of."""
    found = None
    for match in _SUBJECT.finditer(before):
        is_object = _OBJECT_AFTER.search(before[: match.start()].lower()) or match["mine"]
        has_verb = re.match(r",? (?:who|that)\b", before[match.end() :])
        after_turn = re.search(r"(?:,|\b(?:and|but)) $", before[: match.start()])
        if found is None or match["self"] or not is_object or has_verb or after_turn:
            found = match
    return found


def _is_passing(clause: str, attribute: Attribute) -> bool:
    """Liking a town is not living there, and a meal is not a diet. Either would replace the true value."""
    if attribute.many or is_taste(attribute.name):
        return False
    return bool(_LIKING.search(clause) or ("diet" in attribute.name.lower() and _MEAL.search(clause)))


def _stance(clause: str, after: str, name: str, about: str) -> Stance:
    """What the words between the subject and the value, and just after it, make of the value."""
    if clause.endswith("from ") and (_MOVING.search(clause) or re.match(r"[\w ]{0,30}? to ", after)):
        return Stance.ENDED
    if re.search(r"\b(?:instead of|rather than) $", clause):
        return Stance.UNSAID
    near = _TURN.split(clause)[-1]
    # A new verb starts afresh, as in "quit the bank and joined ...". The next item of a list does not.
    near = re.split(r"(?:,|\band\b)(?= (?!(?:and|or|the|an?|my) $)\w+ )", near)[-1]
    rest = re.split(r",|\b(?:but|and|so)\b", after)[0]
    if _NOT_YET.search(near) and not _INTENTION.search(about):
        return Stance.UNSAID
    negated, over = _NEGATION.search(near), _OVER.search(near)
    if is_aversion(name):
        if re.search(r"\bno (?:\w+ (?:or|and) )?$", clause) and not _AVERSION.search(clause + after):
            return Stance.UNSAID  # "No ice for me" is an order, and gives no reason.
        # Only "not allergic" or "no longer hate" ends one. "Can't eat it any more" does the opposite.
        cue = negated or over
        denied = cue and re.match(r"\W*(?:\w+ ){0,2}(?:allerg|intoleran|dislik|hate|mind)", near[cue.end() :])
        named_after = cue and re.match(r" (?:allerg|intoleran)", rest) and not re.search(r"eat|with", near)
        return Stance.ENDED if denied or (named_after and "," not in near) else Stance.HOLDS
    if _DISTASTE.search(near):
        return Stance.ENDED if is_taste(name) else Stance.UNSAID
    if over:
        return Stance.UNSAID if negated and negated.start() < over.start() else Stance.ENDED
    if negated:
        plainly = re.search(r"(?:'m|\bam|\bim|\bis) not (?:an? )?$", near)
        return Stance.ENDED if plainly or _CHANGE.search(rest) else Stance.UNSAID
    return Stance.HOLDS
