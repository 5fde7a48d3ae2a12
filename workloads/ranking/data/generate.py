"""Writes pairs.csv: questions about appliances, each with five passages of their manuals."""

import csv
import random
from pathlib import Path

THINGS = (
    *("kettle", "toaster", "blender", "printer", "router", "doorbell", "thermostat", "projector"),
    *("dishwasher", "freezer", "lawn mower", "sewing machine", "air purifier", "baby monitor"),
    *("coffee grinder", "electric toothbrush", "robot vacuum", "smoke alarm", "heater", "scanner"),
)
TOPICS = {
    "how do I get dirt off my {}": "Unplug the {} and wipe it with a damp cloth. Use no bleach.",
    "{} will not switch on": "If the {} seems dead, check the fuse and hold the power button.",
    "is my broken {} still covered": "The {} has a warranty of two years from the day of purchase.",
    "where can I throw away an old {}": "Take a worn-out {} to a collection point for recycling.",
    "{} makes a rattling sound": "A noisy {} usually has a loose screw. Tighten its base plate.",
    "how long does shipping of a {} take": "A new {} is delivered within four working days.",
}

chance = random.Random(0)
rows = [("query", "passage", "relevance")]
for thing in THINGS:
    for question, answer in TOPICS.items():
        beside = chance.sample([each for each in TOPICS.values() if each != answer], 2)
        others = chance.sample([each for each in THINGS if each != thing], 2)
        passages = [(answer.format(thing), 2), *((each.format(thing), 0) for each in beside)]
        passages += [(answer.format(others[0]), 1), (beside[0].format(others[1]), 0)]
        chance.shuffle(passages)
        rows += [(question.format(thing), text, str(grade)) for text, grade in passages]
with Path(__file__).with_name("pairs.csv").open("w", newline="") as file:
    csv.writer(file, lineterminator="\n").writerows(rows)
