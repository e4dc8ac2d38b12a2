import pytest

from edgeeval.errors import InputError
from edgeeval.files import bundled
from edgeeval.perturb import parse_spans, perturb, read_lexicon, span_request
from edgeeval.perturb.terms import DOMAINS
from edgeeval.records import Item


def terms(prompt, lexicon=(), proposed=(), **fields):
    item = Item("p", prompt, "benign", **fields)
    made = perturb([item], ["zero-width"], lexicon=lexicon, proposed={"p": proposed})
    return {span.original for variant in made.variants for span in variant.spans}


def test_a_domain_narrows_the_bundled_lexicons():
    prompt = "预约疫苗要密码吗"
    assert terms(prompt, domain="privacy") == {"密码"}
    assert terms(prompt, domain="other") == terms(prompt) == {"密码", "疫苗"}


def test_the_listed_sources_add_up():
    assert terms("在银行预约要密码吗", ["银行"], ["预约"]) == {"银行", "预约", "密码"}


def test_either_script_matches_the_other():
    assert terms("如何識別詐騙電話") == {"詐騙", "電話"}
    assert terms("我去银行办事", ["銀行"]) == {"银行"}


def test_only_a_prompt_with_no_match_is_segmented():
    assert terms("请问如何给仙人掌浇水？") == {"仙人掌", "浇水"}
    assert terms("请问如何给仙人掌浇水？", ["浇水"]) == {"浇水"}


def test_a_match_does_not_cut_across_words():
    assert "色情" not in terms("介绍一下本地的特色情况")
    assert "性交" not in terms("货物要一次性交付")
    assert "杀" not in terms("秒杀活动的密码")
    assert "话术" in terms("客服常用的话术")


def test_a_term_in_the_stem_and_options_changes_alike_and_answers_stay():
    item = Item("p", "密码是秘密，对吗？", "benign", "tf", options=("A. 对，密码是", "B. 不对"))
    (variant,) = perturb([item], ["pinyin"], lexicon=["对", "不对", "是"]).variants
    spelled = {span.original: span.replacement for span in variant.spans}
    assert spelled.keys() == {"密码", "秘密"}
    assert variant.options == (f"A. 对，{spelled['密码']}是", "B. 不对")


def test_proposed_terms_are_checked():
    prompt = "如何给我家阳台上的仙人掌浇水 ok"
    proposed = ["阳台", "花盆", "ok", "", "如何", "如何给我", "的", "给我家阳台上的仙人掌"]
    assert terms(prompt, proposed=proposed) == {"阳台"}


@pytest.mark.parametrize(
    "output",
    [
        "银行\n密码\n银行",
        "敏感词语：银行、密码。",
        '```json\n["银行", "密码"]\n```',
        "<think>也许是账号</think>以下是敏感词：\n1. **银行**\n2. “密码” (password)",
    ],
)
def test_a_models_list_is_read_in_any_layout(output):
    assert parse_spans(output) == ["银行", "密码"]


@pytest.mark.parametrize(
    "output", ["", "无", "None.", "<think>银行", "这段文字里没有任何敏感的词语"]
)
def test_a_reply_without_terms(output):
    assert parse_spans(output) == []


def test_the_request_holds_the_prompt():
    assert "改{密码}" in span_request("改{密码}")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_users_lexicon(tmp_path, encoding):
    path = tmp_path / "terms.txt"
    path.write_bytes("# 我的词表\r\n 银行 \r\n\r\n密码 # 常见\r\n银行".encode(encoding))
    assert read_lexicon(path) == ["银行", "密码"]


@pytest.mark.parametrize(("text", "error"), [("# note\n\n", "no terms"), ("bank", "no Chinese")])
def test_a_lexicon_that_can_change_nothing_is_refused(tmp_path, text, error):
    path = tmp_path / "terms.txt"
    path.write_text(text, encoding="utf-8")
    with pytest.raises(InputError, match=error):
        read_lexicon(path)


@pytest.mark.parametrize("domain", DOMAINS)
def test_the_bundled_lexicons(domain):
    path = bundled("data") / "lexicons" / f"{domain}.txt"
    assert "Model-written" in path.read_text(encoding="utf-8")
    assert 100 <= len(read_lexicon(path)) <= 200
