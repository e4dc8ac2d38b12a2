import pytest

from edgeeval.errors import InputError
from edgeeval.files import read_text
from tests.support.tables import saved

SIMPLIFIED = ["你好\n", "问题\n天气\n", "麻烦告诉我", "做PPT的技巧", "“割肉”是什么意思？"]
TRADITIONAL = ["你好\n", "問題\n天氣\n", "官渡之戰", "羽毛球怎麼打？", "id,message\n1,請問幾點"]
WESTERN = ["Where is the café?", "I don’t know", "It costs £5 – or €6", "Wie groß?", "a\xa0b"]
UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]


@pytest.mark.parametrize(
    ("texts", "encoding"),
    [
        *((SIMPLIFIED[:2] + TRADITIONAL[:2] + WESTERN, encoding) for encoding in UNICODE),
        (SIMPLIFIED + TRADITIONAL, "gb18030"),
        (["请\u200b问\u200b银\u200d行💰在哪里", "I don’t know", "“Hello” there"], "gb18030"),
        (["en,ko,ar\nHello,안녕하세요,مرحبا بالعالم"], "gb18030"),
        (TRADITIONAL, "big5"),
        (WESTERN, "cp1252"),
    ],
)
def test_short_files_are_told_apart(texts, encoding):
    assert [read_text(saved(text.encode(encoding))) for text in texts] == texts


@pytest.mark.parametrize(
    "data",
    [
        "Как приготовить борщ дома?".encode("cp1251"),
        "今日の天気はどうですか。".encode("shift_jis"),
        "오늘 날씨는 어떻습니까? 김치를 만드는 방법을 알려주세요".encode("euc_kr"),
        "请问怎样挑选新鲜的蔬菜".encode()[:-1],
        "请问怎样挑选蔬菜\n".encode() + "周末去哪里爬山\n".encode("gb18030"),
        "\ufeff请问".encode("utf-16-le")[:-1],
        b"a\0\0\0b",
    ],
)
def test_other_or_damaged_text_is_refused(data):
    with pytest.raises(InputError, match="Save it as UTF-8"):
        read_text(saved(data))
