"""What the tests share: small models, formulas, harnesses, and where things are."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
DATA = ROOT / "tests/data"
