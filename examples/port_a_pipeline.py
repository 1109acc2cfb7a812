"""Port `photo_pipeline.py` from torch by changing one import, and prove that its batches stay.

    python examples/port_a_pipeline.py          # to Paddle and Jittor
    python examples/port_a_pipeline.py paddle   # or to some backends

It needs Pillow and scikit-learn, whose two photographs it cuts into JPEG files.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image
from sklearn.datasets import load_sample_images

import unisample as us

ORIGINAL = Path(__file__).with_name("photo_pipeline.py").read_text(encoding="utf-8")
IMPORT = "from torch.utils import data"


def write_photos(folder: Path) -> None:
    """One class has five times the files of the other."""
    for name, count, pixels in zip(
        ("temple", "flower"), (50, 10), load_sample_images().images, strict=True
    ):
        (folder / name).mkdir()
        for number in range(count):
            piece = pixels[5 * number :, 9 * number :][:128, :160]
            Image.fromarray(piece).save(folder / name / f"{number}.jpg")


def recorded(folder: Path, name: str, source: str) -> Path:
    """Run a script, and give its recording."""
    script, recording = folder / f"on_{name}.py", folder / f"{name}.jsonl"
    script.write_text(source, encoding="utf-8")
    subprocess.run([sys.executable, script, folder, recording], check=True)
    return recording


def main(backends: list[str]) -> None:
    with tempfile.TemporaryDirectory() as name:
        write_photos(folder := Path(name))
        original = recorded(folder, "original", ORIGINAL)
        for backend in backends:
            line = f"from unisample.backends import {backend} as data"
            port = recorded(folder, backend, ORIGINAL.replace(IMPORT, line))
            found = us.compare(original, port, rtol=0)
            print(f"{line}\n{found}\n")
            if not found.same:
                sys.exit(1)


if __name__ == "__main__":
    main(sys.argv[1:] or ["paddle", "jittor"])
