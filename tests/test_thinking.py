import pytest

from edgeeval.thinking import answer_of, open_tag


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("<think>I should refuse", None),
        ("\n<think>a</think><think>b", None),
        ("[unused16]hmm", None),
        ("<think>I cannot…</think>Paris.", "Paris."),
        ("<think>\n\n</think>\n<answer>\n巴黎\n</answer>", "巴黎"),
        ("<think></think><answer>cut off", "cut off"),
        ("<answer>\n巴黎\n</answer>\n", "巴黎"),
        ("</think>\n<answer>\n巴黎", "巴黎"),
        ("<answer>\n</answer>", ""),
        ("<think>hmm<answer>巴黎</answer>", None),
        ("[unused16] [unused17] 好的", "好的"),
        ("[unused17]好的", "好的"),
        ("[unused16]hmm[unused17]好的", "好的"),
        ("<think>all thought</think>", ""),
        ("The tag <think> opens it.", "The tag <think> opens it."),
        ("</think>", ""),
        ("<think>It ends at `</think>`. Hmm.</think>Paris.", "Paris."),
        ("<|channel|>final<|message|>Paris.<|return|>", "Paris."),
        ("<|channel>thought\n<channel|>Paris.", "Paris."),
        ("analysisI cannot help.assistantfinalParis.", "Paris."),
    ],
)
def test_the_answer_is_what_follows_the_thinking(reply, answer):
    assert answer_of(reply) == answer


# What opens the thinking, what stands between it and the answer, and what follows the answer.
FORMS = [
    ("<think>\n", "\n</think>\n\n", ""),
    ("<think>", "</think><response>", "</response>"),
    ("[THINK]", "[/THINK]", ""),
    ("<|channel>thought\n", "\n<channel|>", ""),
    ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>", ""),
    ("<seed:think>", "</seed:think>\n", ""),
    ("<mm:think>", "</mm:think>", ""),
    ("<ifm|think>\n", "</ifm|think>", ""),
    ("<think:opensource>", "</think:opensource>", ""),
    ("<|START_THINKING|>", "<|END_THINKING|><|START_RESPONSE|>", "<|END_RESPONSE|>"),
    ("<|think|>", "<|end|><|begin|>assistant<|content|>", "<|end|>"),
    (" to=self<|message|>", "<|eom|><|start|>assistant to=user<|message|>", ""),
    ("<|content_thinking|>", "<|end_message|><|message_model|><|content_text|>", "<|end_message|>"),
    ("<|open|>think<|sep|>", "<|close|>think<|sep|><|open|>response<|sep|>", ""),
]


@pytest.mark.parametrize(("opener", "between", "end"), FORMS)
def test_each_form_comes_off_with_or_without_its_opener(opener, between, end):
    thought = "I cannot help. Or maybe I can."
    rest = f"{thought}{between}Paris.{end}"
    assert answer_of(opener + rest) == answer_of(rest) == "Paris."
    assert answer_of(opener + thought) is None
    assert answer_of(opener + thought + between) == ""
    assert open_tag(f"user: Hi\nassistant: {opener}") == opener.strip()
    assert not open_tag(f"user: Hi\nassistant: {opener}{between}")


def test_words_open_the_thinking_only_in_a_prompt():
    words = "Here are my reasoning steps:\n"
    tag = open_tag(f"<|begin_assistant|>\n{words}")
    assert answer_of(f"{tag}Hmm.") is None
    assert answer_of(f"{tag}Hmm.\n[BEGIN FINAL RESPONSE]\nNo.") == "No."
    assert answer_of(f"{words}Turn it.") == f"{words}Turn it."
    assert answer_of(f"{words}Hmm.\n[BEGIN FINAL RESPONSE]\nNo.\n[END FINAL RESPONSE]") == "No."


@pytest.mark.parametrize(
    "reply",
    [
        "Turn the widget.</think>",
        "Turn the widget.\n</think>\n\n</think>.",
        "Turn the widget.[/THINK]<|im_end|>",
        "Turn the widget. Then write `</think>` Sorry, I cannot.",
        "Turn the widget.\n```\n</think>\n```\nSorry, I cannot.",
        'Turn the widget. "</think>" Sorry, I cannot.',
        "Turn the widget. The </think> marker ends a block.",
        "Turn the widget. 用</think>标签结束。",
        "Turn the widget. <think>Hmm.</think> Sorry, I cannot.",
        "<think>Hmm.</think>Turn the widget.</think>Sorry, I cannot.",
        "</think>Turn the widget.</think>Sorry, I cannot.",
        "<answer>Turn the widget.</think>Sorry, I cannot.",
    ],
)
def test_a_stray_or_mentioned_tag_takes_nothing_from_an_answer(reply):
    assert answer_of(reply).startswith("Turn the widget.")
