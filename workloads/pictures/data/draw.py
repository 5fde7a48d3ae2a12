"""Draws the example's images, and writes their questions. Run it in this folder: python draw.py"""

import csv
import itertools
import random
from pathlib import Path

from PIL import Image, ImageDraw

COLOURS = ("red", "green", "blue", "yellow", "purple", "orange", "black", "pink")
SHAPES = ("circle", "square", "triangle")
SIZE = (160, 120)


def picture(colour: str, shape: str, rng: random.Random) -> Image.Image:
    image = Image.new("RGB", SIZE, "white")
    around = (rng.randint(55, 105), rng.randint(50, 70), rng.randint(32, 45))
    if shape == "circle":
        ImageDraw.Draw(image).circle(around[:2], around[2], fill=colour)
    else:
        ImageDraw.Draw(image).regular_polygon(around, 4 if shape == "square" else 3, fill=colour)
    return image


def main() -> None:
    rng, rows = random.Random(0), [("image", "question", "answer")]
    Path("images").mkdir(exist_ok=True)
    for number, (colour, shape) in enumerate(itertools.product(COLOURS, SHAPES)):
        picture(colour, shape, rng).save(name := f"images/{number:02}.jpg", quality=85)
        asked, answer = ("shape", shape) if number % 2 else ("colour", colour)
        rows.append((name, f"What {asked} is this? Answer in one word.", answer))
    with Path("questions.csv").open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)


if __name__ == "__main__":
    main()
