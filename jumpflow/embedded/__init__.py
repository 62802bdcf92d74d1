"""The checkpoints that ship with the package."""

from pathlib import Path

# The first is the default model.
EMBEDDED = {name: Path(__file__).with_name(f"{name}.safetensors") for name in ["names", "molecules"]}
