"""The English words that keyword search treats specially. Stored keywords depend on both tables."""

from __future__ import annotations

#: Words that say nothing of a text's topic. `will` and `may` are not here, since they are names too.
STOP_WORDS = frozenset(
    """a about am an and any are as at be been being both but by can could d did do does doing done for from
    had has have having he her hers him his how i if in into is it its ll m me my of on or our re s she should
    so some t than that the their them then there these they this those to us ve was we were what when where
    which who whom whose why with would you your""".split()  # noqa: SIM905
)

# Forms that no stemmer brings together: one asks "what did she buy?" of a text that says "bought".
# Those that are mostly another word (left, rose, ground, bit, lay) are not here.
_IRREGULAR = """
    become became; begin began begun; bite bitten; blow blew blown; break broke broken; bring brought;
    build built; burn burnt; buy bought; catch caught; choose chose chosen; come came; deal dealt; dig dug;
    draw drew drawn; dream dreamt; drink drank drunk; drive drove driven; eat ate eaten; fall fell fallen;
    feed fed; feel felt; fight fought; find found; fly flew flown; forget forgot forgotten;
    forgive forgave forgiven; freeze froze frozen; get got gotten; give gave given; go goes went gone;
    grow grew grown; hang hung; hear heard; hide hid hidden; hold held; keep kept; know knew known; lead led;
    learn learnt; lend lent; lose lost; make made; mean meant; meet met; overcome overcame; pay paid;
    ride rode ridden; ring rang; run ran; say said; see saw seen; seek sought; sell sold; send sent;
    shake shook shaken; shoot shot; show shown; sing sang sung; sink sank sunk; sit sat; sleep slept;
    speak spoke spoken; spend spent; stand stood; steal stole stolen; stick stuck; swim swam swum;
    take took taken; teach taught; tear tore torn; tell told; think thought; throw threw thrown;
    understand understood; wake woke woken; wear wore worn; win won; withdraw withdrew withdrawn;
    write wrote written; child children; foot feet; knife knives; man men; mouse mice; person people;
    tooth teeth; wife wives; woman women
"""
BASE_FORMS = {form: base for base, *forms in map(str.split, _IRREGULAR.split(";")) for form in forms}
