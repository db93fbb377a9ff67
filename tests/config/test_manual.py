import re
import runpy
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_settings_reference_is_current_and_explains_every_setting():
    made = runpy.run_path(str(ROOT / "docs/make_settings.py"))
    assert made["PAGE"].read_text(encoding="utf-8") == made["page"](), "run docs/make_settings.py"
    assert "|  |" not in made["page"]()


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    pages = sorted(ROOT.glob("docs/*.md"))
    for page in [ROOT / "README.md", *pages]:
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    assert [page.name for page in pages if f"docs/{page.name}" not in readme] == []
