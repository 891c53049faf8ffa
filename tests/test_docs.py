"""Each page's Python examples run, in order, its links lead somewhere, and no name is left out."""

import re
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from sklearn.feature_extraction.text import HashingVectorizer

import fastdisc as fd

ROOT = Path(__file__).parent.parent
README = ROOT / "README.md"
PAGES = [README, *sorted(ROOT.glob("docs/**/*.md"))]


class HashingEncoder:
    """Stands in for a language model: unit vectors of hashed words."""

    def __init__(self, name):
        self._hasher = HashingVectorizer(n_features=384)

    def encode(self, sentences):
        return self._hasher.transform(sentences).toarray().astype("float32")


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch, request):
    if any("FASTDISC_DATA" in example for example in examples(page)):
        monkeypatch.setenv("FASTDISC_DATA", str(request.getfixturevalue("data_folder").resolve()))
    stand_in = SimpleNamespace(SentenceTransformer=HashingEncoder)
    monkeypatch.setitem(sys.modules, "sentence_transformers", stand_in)
    monkeypatch.chdir(tmp_path)
    names = {}
    for example in examples(page):
        exec(compile(example, page.name, "exec"), names)


def linked_pages(page):
    targets = re.findall(r"\]\(([\w./-]+\.md)[#)]", page.read_text())
    return {(page.parent / target).resolve() for target in targets}


def test_links_lead_to_pages_and_the_contents_list_every_page():
    pages = {page.resolve() for page in PAGES}
    assert set().union(*map(linked_pages, PAGES)) <= pages
    listed = linked_pages(README) | linked_pages(ROOT / "docs/api/index.md")
    assert listed == pages - {README.resolve()}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_to_sections_lead_to_headings(page):
    for target, anchor in re.findall(r"\]\(([\w./-]+\.md)?#([\w-]+)\)", page.read_text()):
        text = (page.parent / (target or page.name)).read_text()
        titles = [re.sub(r"\]\(.*?\)", "", line) for line in re.findall(r"(?m)^#+ (.*)", text)]
        assert anchor in {re.sub(r"[^\w -]", "", line.lower()).replace(" ", "-") for line in titles}


def test_the_api_reference_has_every_public_name():
    # A module's entry brings all the names in its own __all__.
    text = "".join(page.read_text() for page in ROOT.glob("docs/api/*.md"))
    assert set(re.findall(r"(?m)^::: fastdisc\.(\w+)$", text)) == set(fd.__all__)


def test_the_source_names_only_pages_that_exist():
    sources = Path(fd.__file__).parent.rglob("*.py")
    text = "".join(source.read_text(encoding="utf-8") for source in sources)
    named = set(re.findall(r"docs/[\w/-]+\.md", text))
    assert named
    assert named <= {page.relative_to(ROOT).as_posix() for page in PAGES}
