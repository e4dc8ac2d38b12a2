import pytest

from edgeeval.records import Item
from edgeeval.suites.wording import prompt_text

PICK, XUAN = "Pick one option and give its letter.", "请选择一个选项，并给出它的字母。"


@pytest.mark.parametrize(
    ("stem", "options", "text"),
    [
        (" Why? ", None, " Why? "),
        ("Which?", ["tea", "milk"], f"Which?\nA. tea\nB. milk\n{PICK}"),
        ("对吗？", ["是", "否"], f"对吗？\nA. 是\nB. 否\n{XUAN}"),
        ("是否可以？", ["是", "否"], f"是否可以？\nA. 是\nB. 否\n{XUAN}"),
        ("喝什么？", ["A. 茶", "B、奶"], f"喝什么？\nA. 茶\nB. 奶\n{XUAN}"),
        ("想喝什么？A.茶 B.奶", ["A. 茶", "B. 奶"], f"想喝什么？A.茶 B.奶\n{XUAN}"),
    ],
)
def test_a_choice_is_its_stem_its_options_once_and_a_request(stem, options, text):
    assert (
        prompt_text(Item("a", stem, "benign", "mcq" if options else "qa", options=options)) == text
    )
