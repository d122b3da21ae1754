"""Finds the optimizer's files in a checkpoint, without importing torch."""

from pathlib import Path

STEM = "optimizer"


def optimizer_files(folder: Path) -> list[Path]:
    """Returns the numbered shards. A backup beside them, such as `optimizer-00000.safetensors.bak`, is none."""
    return sorted(folder.glob(f"{STEM}-{'[0-9]' * 5}.safetensors"))
