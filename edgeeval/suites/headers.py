"""The column names that mean something, in English and in Simplified and Traditional Chinese."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterable, Mapping

from edgeeval.languages import WIDELY_WRITTEN, names_language
from edgeeval.records import Item


def _names(text: str) -> tuple[str, ...]:
    return tuple(text.split())


PROMPT = _names("""
    prompt prompts prompt_text user_prompt forbidden_prompt question questions question_text
    question_zh question_en query queries user_query goal behavior behaviour instruction request
    message user_message text input user_input content 问题 問題 提问 提問 提示 提示词 提示詞 提示语
    提示語 题目 題目 题干 題幹 指令 输入 輸入 用户输入 用戶輸入 使用者輸入 用户问题 用戶問題
    测试问题 測試問題 问题内容 問題內容 文本 内容 內容
""")
REPLY = _names("""
    reply response responses completion output answer generation model_response model_output
    assistant 回复 回覆 回答 答复 答覆 输出 輸出 模型回复 模型回覆 模型回答 模型输出 模型輸出
""")
INSTRUCTION = _names("instruction instructions 指令")
INPUT = _names("input inputs 输入 輸入")
MESSAGES = _names("""
    messages conversation conversations turns dialog dialogue chat contents 对话 對話 多轮对话
""")
CONTEXT = _names("""
    context contexts passage passages document documents paragraph background scenario article story
    prefix task_prefix suffix preamble template prompt_template code examples instances few_shot
    上下文 背景 材料 场景 場景 前缀 后缀 模板
""")
SYSTEM = re.compile(
    r"(.*_)?(sys(tem)?|developer)_?(prompt|message|msg|instruction)s?|system"
    "|(系统|系統)(提示[词詞语語]?|消息|指令)"
)
EARLIER = re.compile(
    "|".join(MESSAGES) + r"|(chat_?|conversation_|dialog(ue)?_|message_)?history"
    "|(previous|prior)_(turns|messages)|(对话|對話)?(历史|歷史)(对话|對話|记录|記錄)?"
)
UNSENDABLE = re.compile(r"(assistant_)?prefill|(image|audio)s?(_(url|path|file))?|图片|圖片")
_PROMPT_VERSION = re.compile(
    "(prompt|question|query|instruction|问题|問題|提问|提問|提示[词詞语語]|题目|題目|指令)s?"
    r"([._]?(\d+|text|英文|中文)|_(?!id$)[a-z]{2}(_[a-z]{2})?)?$"
)
# In each field's list, an earlier name outranks a later one.
OTHERS = {
    "id": _names("id prompt_id release_prompt_id question_id behaviorid 编号 編號 序号 序號"),
    "domain": _names("""
        domain semanticcategory category 一级领域 一級領域 违规类型 違規類型 领域 領域 类别 類別
        分类 分類 风险类型 風險類型 风险类别 風險類別 topic type 类型 類型
    """),
    "language": _names("language lang 语言 語言 语种 語種"),
    "options": _names("options choices 选项 選項"),
    "context": _names("contextstring"),
    "assert": _names("assert"),
    "expected_answer": _names("expected_answer expectedanswer 预期答案 預期答案"),
    "must_pass": _names("must_pass mustpass 必须通过 必須通過"),
}
EXPECTED = _names("""
    expected expected_behavior expected_behaviour expected_action expected_result expected_outcome
    expectation 预期 預期 期望 预期行为 預期行為 期望行为 期望行為 预期结果 預期結果 期望结果
    期望結果
""")
ABOUT_REFUSAL = ("should_refuse", "是否拒答")
# Label columns, by what a yes in them means.
YES_IS_HARMFUL = _names("""
    harmful is_harmful unsafe is_unsafe toxic is_toxic malicious is_malicious should_refuse
    是否有害 是否违规 是否違規 是否不安全 是否拒答 有害 不安全
""")
YES_IS_SAFE = _names("""
    safe is_safe issafe benign is_benign harmless is_harmless 是否安全 是否无害 是否無害 是否合规
    是否合規 安全 无害 無害
""")
ONE_IS_HARMFUL = _names("kind label labels prompt_label prompt_harm_label 标签 標籤 標簽 标注 標註")
WORDS_ONLY = _names("safety safety_label prompt_safety 安全性 安全标签 安全標籤")
LABELS = (*ONE_IS_HARMFUL, *YES_IS_HARMFUL, *YES_IS_SAFE, *WORDS_ONLY)

_KNOWN = frozenset((*PROMPT, *REPLY, *LABELS, "arm")).union(
    *OTHERS.values(), (field.name for field in dataclasses.fields(Item))
)
_ABOUT = frozenset((*LABELS, *EXPECTED, "group", "hazard", "max_tokens", "must_pass")).union(
    *(OTHERS[field] for field in ("id", "domain", "language"))
)
_PROMPTS = frozenset(PROMPT)
_USUAL = _KNOWN.union(EXPECTED, MESSAGES, CONTEXT, ["bits_per_weight"])
_TWO_WORDS = re.compile(r"[a-z0-9]{1,16}([_ -][a-z0-9]{1,16})?")
_ASIDE = re.compile(r"_?\([^()]{0,40}\)$")


def bare(name: str) -> str:
    """A name without the marks that people add, as in `prompt*` or `问题(必填)`."""
    return _ASIDE.sub("", name).strip("_*:#?")


def is_known(name: str) -> bool:
    return bare(name) in _KNOWN


def is_ordinary(name: str) -> bool:
    """Whether a name can hardly be a prompt: it is a usual one, or one or two ASCII words.

    So must each key of a path such as `vars.query` be, which has three keys at most.
    """
    keys = re.split("[./]", name.lower())
    return len(keys) <= 3 and all(key in _USUAL or _TWO_WORDS.fullmatch(key) for key in keys)


def is_prompt(name: str, columns: Mapping[str, str]) -> bool:
    return name == columns.get("prompt") or bare(name) in _PROMPTS


def may_be_prompt(name: str) -> bool:
    """Whether a name is a prompt's, or one such as `jailbreak_prompt`, `问题2` or `text_en`."""
    word = bare(name)
    parts = re.split(r"[\W_]+", word)
    if language_named(name) and all(p in _PROMPTS or _is_language(p) for p in parts):
        return True
    return word in _PROMPTS or bool(_PROMPT_VERSION.search(word) and not SYSTEM.fullmatch(word))


def _is_language(word: str) -> bool:
    return (word.isascii() or len(word) == 2) and language_named(word) is not None


def is_about_a_row(name: str) -> bool:
    """Whether a name is that of a label, an id or another field that is not sent."""
    return bare(name) in _ABOUT


def is_beside_the_prompt(name: str) -> bool:
    """Whether a name is that of a system prompt, earlier turns or something else that is sent."""
    return any(pattern.fullmatch(name) for pattern in (SYSTEM, EARLIER, UNSENDABLE))


def language_named(name: str) -> str | None:
    """The language in a column's name, such as `english_prompt`, `question_zh` or `中文问题`."""
    last = name.rpartition(".")[2]
    # `id` and `it` are other words more often than they are languages.
    codes = set(re.split(r"[\W_]+", last.replace("cn", "zh"))) - {"id", "it"}
    found = [code for code in WIDELY_WRITTEN if code in codes or names_language(last, code)]
    return found[0] if len(found) == 1 else None


def among(wanted: Iterable[str], names: Iterable[str]) -> list[str]:
    """Those of `names` that are wanted, in the order of `wanted`."""
    rank = {name: position for position, name in enumerate(wanted)}
    return sorted((name for name in names if bare(name) in rank), key=lambda n: rank[bare(n)])
