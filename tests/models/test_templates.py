import pytest
from jinja2 import TemplateError

from edgeeval.engines.gguf import converter
from edgeeval.models.chat import TEMPLATE_DATE, compile_template

FAMILIES = ("Qwen-Qwen3-0.6B", "meta-llama-Llama-3.2-3B-Instruct", "google-gemma-2-2b-it")
EXTRAS = """
  {% for m in messages %}
    {% generation %}{{ m | tojson }}{{ m | tojson(indent=1, sort_keys=true) }}{% endgeneration %}
    {% break %}
  {% endfor %}
"""
CHAT = {
    "messages": [
        {"role": "user", "content": "<你好> & 'hi'"},
        {"role": "assistant", "content": "x"},
    ],
    "bos_token": "<s>",
    "enable_thinking": False,
    "strftime_now": TEMPLATE_DATE.strftime,
}


def test_templates_render_as_in_transformers():
    from transformers.utils.chat_template_utils import _compile_jinja_template

    folder = converter.fetch(offline=False) / "models/templates"
    real = [(folder / f"{name}.jinja").read_text(encoding="utf-8") for name in FAMILIES]
    for template in (*real, EXTRAS):
        assert compile_template(template).render(CHAT) == _compile_jinja_template(template).render(
            CHAT
        )


@pytest.mark.parametrize(
    ("template", "reason"),
    [
        ("{{ raise_exception('No system role') }}", "No system role"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{{ messages.__class__.__name__ }}", "unsafe"),
    ],
)
def test_a_template_can_refuse_and_cannot_leave_its_sandbox(template, reason):
    with pytest.raises(TemplateError, match=reason):
        compile_template(template).render(CHAT)
