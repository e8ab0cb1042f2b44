"""Built-in experiments: the YAML files in this folder, each described by its first line."""

from pathlib import Path


def recipes() -> dict[str, Path]:
    return dict(sorted((path.stem, path) for path in Path(__file__).parent.glob("*.yaml")))


def summary(path: Path) -> str:
    return path.read_text(encoding="utf-8").splitlines()[0].removeprefix("# ")
