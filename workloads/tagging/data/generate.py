"""Writes sentences.conll: made-up sentences, with their people, places and organisations."""

import random
from pathlib import Path

NAMES = {
    "PER": "Hamlet, Robin Hood, Sherlock Holmes, Jane Eyre, Don Quixote, Ophelia, Oliver Twist",
    "LOC": "Lisbon, Nairobi, Buenos Aires, Reykjavik, New Zealand, Ouagadougou, Osaka, Sri Lanka",
    "ORG": "UNESCO, Interpol, Red Cross, European Commission, World Bank, Greenpeace, Oxfam",
}
FRAMES = (
    "PER flew from LOC to LOC on Monday .",
    "A letter from ORG reached PER last week .",
    "Nobody at ORG had heard of PER .",
    "The parcel for PER is held up in LOC .",
    "ORG will open an office in LOC , says PER .",
    "Is it still raining in LOC ?",
)

chance, sentences = random.Random(0), dict[str, None]()
while len(sentences) < 150:
    lines = []
    for slot in chance.choice(FRAMES).split():
        words = chance.choice(NAMES[slot].split(", ")).split() if slot in NAMES else []
        tagged = [f"{word} {'I' if at else 'B'}-{slot}" for at, word in enumerate(words)]
        lines += tagged or [f"{slot} O"]
    sentences["\n".join(lines) + "\n"] = None
Path(__file__).with_name("sentences.conll").write_text("\n".join(sentences))
