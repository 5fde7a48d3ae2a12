"""Draws clocks and stop signs in pictures of unlike size, and writes their boxes as COCO does."""

import json
import math
import random
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

HERE = Path(__file__).parent
SIZES = ((320, 240), (300, 300), (240, 300), (360, 240))
chance = random.Random(0)


def around(x: float, y: float, radius: float, turn: float) -> tuple[float, float]:
    return x + radius * math.sin(turn * math.tau), y - radius * math.cos(turn * math.tau)


def clock(pen: ImageDraw.ImageDraw, x: int, y: int, radius: int) -> None:
    pen.circle((x, y), radius, "white", "black", radius // 10)
    font = ImageFont.load_default(radius // 4)
    for hour in range(1, 13):
        pen.text(around(x, y, 0.72 * radius, hour / 12), str(hour), "black", font, "mm")
    for length in (0.4, 0.6):
        pen.line([(x, y), around(x, y, length * radius, chance.random())], "black", 3)


def stop_sign(pen: ImageDraw.ImageDraw, x: int, y: int, radius: int) -> None:
    pen.line([(x, y), (x, y + 4 * radius)], "grey", 6)
    for share, colour in ((1.08, "white"), (1, "firebrick")):
        pen.regular_polygon((x, y, share * radius), 8, fill=colour)
    pen.text((x, y), "STOP", "white", ImageFont.load_default(0.6 * radius), "mm", stroke_width=1)


def picture(file: Path) -> tuple[tuple[int, int], list[tuple[int, list[int]]]]:
    width, height = size = chance.choice(SIZES)
    image = Image.new("RGB", size, chance.choice(("skyblue", "lightsteelblue", "wheat")))
    pen, boxes = ImageDraw.Draw(image), []
    pen.rectangle((0, 0.8 * height, width, height), "darkolivegreen")
    for side in chance.sample((0.25, 0.75), chance.randint(1, 2)):
        radius, kind = chance.randint(32, 54), chance.randrange(2)
        x, y = round(side * width), chance.randint(radius + 5, height // 2)
        (clock, stop_sign)[kind](pen, x, y, radius)
        boxes.append((kind + 1, [x - radius, y - radius, 2 * radius, 2 * radius]))
    file.parent.mkdir(exist_ok=True)
    image.save(file, quality=70)
    return size, boxes


images, annotations = [], []
for number in range(1, 25):
    (width, height), boxes = picture(HERE / f"images/{number:02}.jpg")
    images.append({"id": number, "file_name": f"{number:02}.jpg", "width": width, "height": height})
    annotations += [{"image_id": number, "category_id": kind, "bbox": box} for kind, box in boxes]
for number in range(1, 5):
    picture(HERE / f"calibration/{number}.jpg")
coco = {
    "categories": [{"id": 1, "name": "clock"}, {"id": 2, "name": "stop sign"}],
    "images": images,
    "annotations": [{"id": at, **each} for at, each in enumerate(annotations, start=1)],
}
(HERE / "instances.json").write_text(json.dumps(coco) + "\n")
