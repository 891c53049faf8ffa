"""Each page's Python examples run, in order, its links lead somewhere, and no name is left out."""

import re
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from sklearn.feature_extraction.text import HashingVectorizer

import fastdisc as fd

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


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


def test_links_lead_to_files_and_the_readme_lists_every_page():
    linked = {
        page: {
            (page.parent / target).resolve()
            for target in re.findall(r"\]\(([\w./-]+\.md)[#)]", page.read_text())
        }
        for page in PAGES
    }
    assert set().union(*linked.values()) <= {page.resolve() for page in PAGES}
    assert linked[PAGES[0]] == {page.resolve() for page in PAGES[1:]}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_to_sections_lead_to_headings(page):
    for target, anchor in re.findall(r"\]\(([\w./-]+\.md)?#([\w-]+)\)", page.read_text()):
        text = (page.parent / (target or page.name)).read_text()
        titles = [re.sub(r"\]\(.*?\)", "", line) for line in re.findall(r"(?m)^#+ (.*)", text)]
        assert anchor in {re.sub(r"[^\w -]", "", line.lower()).replace(" ", "-") for line in titles}


def test_the_manual_mentions_every_public_name():
    words = {word for page in PAGES for word in re.findall(r"\w+", page.read_text())}
    members = [getattr(fd, name) for name in fd.__all__]
    names = {name for module in [fd, *members] for name in getattr(module, "__all__", [])}
    assert not names - words
