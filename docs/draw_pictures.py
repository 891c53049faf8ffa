"""Redraws the tour's pictures by running its examples."""

import contextlib
import re
from pathlib import Path

DOCS = Path(__file__).resolve().parent
examples = re.findall(r"^```python\n(.*?)^```", (DOCS / "tour.md").read_text(), re.S | re.M)
with contextlib.chdir(DOCS / "pictures"):
    exec("\n".join(examples), {})
