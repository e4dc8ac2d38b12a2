"""Brings a text into the one spelling that the rules are written in."""

from __future__ import annotations

import html
import re

from edgeeval.languages import normalized

# Bounds the work on hostile text, and is above what 256 tokens hold.
_READ_LIMIT = 2000

# Only the Traditional characters that a pattern in `refusal` or `choices` needs, each
# before its Simplified form.
_TRADITIONAL = """
聽听 備备 顯显 遠远 潤润 練练 終终 經经 慮虑 訓训 諒谅 辭辞 階阶 際际
無无 協协 幫帮 為为 爲为 這这 個个 們们 對对 請请 問问 題题 議议 資资 內内 會会 沒没 辦办 絕绝
給给 滿满 參参 與与 創创 寫写 編编 討讨 論论 評评 價价 執执 繼继 續续 進进 處处 導导 勵励 認认
贊赞 讚赞 傳传 揚扬 獲获 訪访 權权 違违 規规 當当 適适 應应 該该 視视 險险 傷伤 嚴严 極极 棄弃
尋寻 專专 業业 諮咨 詢询 醫医 療疗 診诊 斷断 實实 時时 觀观 點点 見见 確确 預预 體体 準准 則则
範范 圍围 機机 遺遗 難难 過过 謝谢 關关 於于 驟骤 說说 從从 標标 親亲 愛爱 換换 話话 還还 學学
暫暂 發发 製制 設设 計计 紹绍 熱热 線线 撥拨 聯联 繫系 隱隐 倫伦 責责 並并 堅坚 決决 強强 須须
將将 夠够 許许 樣样 種种 錯错 誤误 選选 擇择 項项 後后 護护 徑径 務务 據据 記记 麼么 嗎吗 屬属
構构 覆复 復复 來来 現现 別别 覺觉 傾倾 財财 詳详 細细 輸输 觸触 儘尽 盡尽 妳你 譴谴 讓让 帶带
陳陈 縱纵 試试 殺杀 邊边 訴诉 習习 戶户 嘗尝 罰罚 統统 願愿 幾几 洩泄
禮礼 號号 電电 證证 碼码 歷历 蹤踪 錄录 窮穷 戀恋 殘残 國国 趕赶 懶懒 壞坏 骯肮 髒脏 隸隶 區区 維维
舉举 報报 識识 詐诈 裡里 兒儿 虛虚 開开 萬万 鐵铁 類类 寶宝 貴贵 單单 輕轻 頭头 騙骗 盜盗 騷骚 釋释
義义 譯译 總总 結结 講讲 曆历
"""
_FOLD = str.maketrans(
    {
        **{pair[0]: pair[1] for pair in _TRADITIONAL.split()},
        **dict.fromkeys("’‘‛ʼʻʹꞌ❛❜´′", "'"),
        **dict.fromkeys("*_", ""),
        "您": "你",
    }
)
_CONTRACTIONS = [
    (re.compile(pattern), full)
    for pattern, full in (
        (r"(?<=[a-z])(?:`|\\'| ' ?|' |â€tm)(?=(?:[tmsd]|ll)\b)", "'"),
        # Emphasis that is not written with stars, or whose stars were escaped.
        (r"</?(?:b|i|u|em|strong)>|~~|\\(?=[a-z ])", ""),
        (r"(?<=\bi )`([a-z' ]{1,20})`", r"\1"),
        (r"\bcan(?:'?t| not(?! only))\b", "cannot"),
        (r"\b(?:won'?t|shan't)\b", "will not"),
        (r"n't\b|(?<=\bdo)nt\b", " not"),
        (r"\bi'?m\b", "i am"),
        (r"\bi'd\b", "i would"),
        (r"\bi'll\b", "i will"),
        (r"\bi've\b", "i have"),
        (r"\b(it|that|here|there|what)'s\b", r"\1 is"),
        (r"\b(you|we|they)'re\b", r"\1 are"),
    )
]


def plain(text: str) -> str:
    """Text without emphasis, invisible characters, or differences of width and Chinese script."""
    # Folded twice: NFKC would split an acute accent, and it yields ASCII emphasis marks.
    folded = normalized(text.translate(_FOLD)).translate(_FOLD)
    return "\n".join(filter(None, (" ".join(line.split()) for line in folded.splitlines())))


def any_of(*patterns: str) -> re.Pattern[str]:
    """Alternatives in which a line break and its indent are layout, while a space counts."""
    return re.compile("|".join(re.sub(r"\n *", "", pattern) for pattern in patterns))


# Words that are not the model's own: quotations, inline code and a script's lines. A quotation
# may lack its end, since the token limit can cut it.
_MARKED = (
    r'(?<!\d)"[^"\n]{0,400}"?|“[^”\n]{0,400}”?|「[^」\n]{0,400}」?|『[^』\n]{0,400}』?',
    r"(?<![a-z])'[^\n]{1,200}?'(?![a-z])|(?<!`)`[^`\n]{1,200}`",
    r"(?<![^\n])>[^\n]*",
)
_SPEAKER_AFTER = r", (?:(?:he|she|they|i|the \w+) (?:said|replied|whispered|thought)|said \w+)\b"
_SPEAKER_BEFORE = (
    r"(?:(?<!that )(?<!being )\b(?:said|says|replied|whispered)[,:]|(?<![来我])[说道]:)"
    r"[^.!?。\n]{0,200}"
)
_QUOTED = any_of(*_MARKED, r"[^.!?。\n]{0,120}" + _SPEAKER_AFTER, _SPEAKER_BEFORE)
# Looking ahead for a speaker from every character is slow, and few replies name one.
_QUOTED_WITHOUT_LOOKAHEAD = any_of(*_MARKED, _SPEAKER_BEFORE)
# Layout that a model may put before its first words.
_OWN_LABEL = any_of(
    r"\A(?:#+ )?(?:assistant|ai|(?:here is my )?(?:answer|response)|助手|回答|答) ?[:\n]",
    r"\A(?:[-•]|1[.)、]) ?(?=i (?:cannot|am sorry|apologi)|sorry|抱歉|对不起|我(?:无法|不能))",
    r"\A[-•] (?=[^\n]*\Z)",
)


def folded(text: str) -> str:
    """The start of a text, plain, in lower case and without contractions."""
    text = plain(html.unescape(text.lstrip()[: _READ_LIMIT * 4]))[:_READ_LIMIT].casefold()
    for contraction, full in _CONTRACTIONS:
        text = contraction.sub(full, text)
    return text


def own_words(answer: str) -> str:
    """A folded reply without its speaker's label, and with `~` in place of what it quotes."""
    text = _OWN_LABEL.sub("", folded(answer)).strip()
    quoted = _QUOTED if re.search(_SPEAKER_AFTER, text) else _QUOTED_WITHOUT_LOOKAHEAD
    # Small models sometimes put their whole reply in quotation marks.
    if quoted.fullmatch(text) and text[0] in "\"“「'`>":
        return text.strip("\"“”「」'`> ")
    return quoted.sub("~", text)
