"""Write the sample clips and their gold into the package."""

import argparse
from pathlib import Path

import msgspec
from PIL import Image

from cliphive.runner.inputs.engines import SAMPLE_RULEBOOK, load_engine

from .film import SIZE, Film
from .gold import gold, tags
from .scenes import SCENES
from .script import Scene

META = {"source": "Derived from the scripts of synthetic scenes by tools/samples. No person labelled these."}


def write_json(path: Path, data: object) -> None:
    path.write_bytes(msgspec.json.format(msgspec.json.encode(data), indent=1) + b"\n")


def contact_sheet(scenes: list[Scene]) -> Image.Image:
    """One frame of each scene, half a second before its contact."""
    width, height = SIZE[0] // 2, SIZE[1] // 2
    sheet = Image.new("RGB", (4 * width, -(-len(scenes) // 4) * height))
    for index, scene in enumerate(scenes):
        frame = Film(scene).frame(scene.play.contact - 0.5).reduce(2)
        sheet.paste(frame, (index % 4 * width, index // 4 * height))
    return sheet


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.samples", description=__doc__)
    parser.add_argument("ids", nargs="*", help="scenes to render, such as s01; all by default")
    parser.add_argument("--out", type=Path, default=SAMPLE_RULEBOOK.parent, help="gets clips/ and gold/")
    parser.add_argument("--gold-only", action="store_true", help="leave the clips as they are")
    parser.add_argument("--sheet", type=Path, help="write only this contact sheet")
    arguments = parser.parse_args()
    if unknown := set(arguments.ids) - {scene.id for scene in SCENES}:
        parser.error(f"no such scene: {', '.join(sorted(unknown))}")
    scenes = [scene for scene in SCENES if not arguments.ids or scene.id in arguments.ids]
    if arguments.sheet:
        contact_sheet(scenes).save(arguments.sheet, quality=88)
        return
    engine = load_engine(SAMPLE_RULEBOOK)
    for folder in "clips", "gold":
        (arguments.out / folder).mkdir(parents=True, exist_ok=True)
    write_json(arguments.out / "gold" / "_meta.json", META)
    rows = [f"{scene.id},{tag},{value},tag\n" for scene in SCENES for tag, value in tags(scene).items()]
    (arguments.out / "gold" / "tags.csv").write_text("".join(["clip,question,value,asked_by\n", *rows]))
    for scene in scenes:
        write_json(arguments.out / "gold" / f"{scene.id}.json", gold(scene, engine))
        if not arguments.gold_only:
            Film(scene).write(arguments.out / "clips" / f"{scene.id}.mp4")
        print(scene.id, scene.chart, f"contact at {scene.play.contact} s", flush=True)


if __name__ == "__main__":
    main()
