"""Built-in experiments: the YAML files in this folder, each described by its first line."""

from pathlib import Path


def recipes() -> dict[str, Path]:
    return dict(sorted((path.stem, path) for path in Path(__file__).parent.glob("*.yaml")))


def summary(path: Path) -> str:
    """Its first line, and the line that says if it has never been trained to its score."""
    first, *rest = path.read_text(encoding="utf-8").splitlines()
    kept = [first, *(line for line in rest if line.startswith("# Unverified"))]
    return " ".join(line.removeprefix("# ") for line in kept)
