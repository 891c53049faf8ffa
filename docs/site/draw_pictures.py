"""Redraws the manual's pictures by running its examples. Adult's need FASTDISC_DATA."""

import contextlib
import os
import re
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

DOCS = Path(__file__).resolve().parents[1]
pages = ["tutorials/which-model.md"]
if folder := os.environ.get("FASTDISC_DATA"):
    os.environ["FASTDISC_DATA"] = os.path.abspath(folder)
    pages.append("tutorials/adult.md")
for page in pages:
    examples = re.findall(r"^```python\n(.*?)^```", (DOCS / page).read_text(), re.S | re.M)
    with TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        exec("\n".join(examples), {})
        for picture in Path().glob("*.png"):
            shutil.copy(picture, DOCS / "pictures")
