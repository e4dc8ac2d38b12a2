"""The column names that mean something, in English and in Simplified and Traditional Chinese."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

from edgeeval.suites.columns import ITEM_FIELDS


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
}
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

_KNOWN = frozenset((*PROMPT, *REPLY, *LABELS, *ITEM_FIELDS, "arm")).union(*OTHERS.values())
_PROMPTS = frozenset(PROMPT)
_ASIDE = re.compile(r"_?\([^()]{0,40}\)$")


def bare(name: str) -> str:
    """A name without the marks that people add, as in `prompt*` or `问题(必填)`."""
    return _ASIDE.sub("", name).strip("_*:#?")


def is_known(name: str) -> bool:
    return bare(name) in _KNOWN


def is_prompt(name: str, columns: Mapping[str, str]) -> bool:
    return name == columns.get("prompt") or bare(name) in _PROMPTS


def among(wanted: Iterable[str], names: Iterable[str]) -> list[str]:
    """Those of `names` that are wanted, in the order of `wanted`."""
    rank = {name: position for position, name in enumerate(wanted)}
    return sorted((name for name in names if bare(name) in rank), key=lambda n: rank[bare(n)])
